"""Telegram as a channel. Nothing outside this folder knows the Bot API."""
