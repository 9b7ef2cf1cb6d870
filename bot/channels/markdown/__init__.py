"""Parses the model's Markdown and splits it into messages, for all the built-in channels."""
