"""Implements the Telegram channel. No other package calls the Bot API."""
