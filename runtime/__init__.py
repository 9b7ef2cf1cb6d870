"""The engine. It knows no Telegram and imports nothing from `bot`."""
