"""The application: Telegram, HTTP, the command line and the test kit, around `runtime`."""
