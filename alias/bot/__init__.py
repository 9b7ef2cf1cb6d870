"""Keeps `from bot.testing import …` working. A `bot` of your own comes first on the path."""
