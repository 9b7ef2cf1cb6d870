"""Parsing Markdown, and cutting it into messages. Each channel puts the result in its own form."""
