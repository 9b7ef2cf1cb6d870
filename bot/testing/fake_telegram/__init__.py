"""Fakes Telegram for tests: a Bot API server, with its chats and users."""
