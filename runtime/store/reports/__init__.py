"""Readings of the database, whether or not the bot is running."""
