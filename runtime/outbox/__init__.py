"""Sends the bot's messages to the channels in order, within rate limits and across restarts."""
