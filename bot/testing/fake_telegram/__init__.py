"""A fake Telegram: a Bot API server, its chats and its users."""
