"""Telegram as a channel. Only this folder calls the Bot API."""
