"""Codex's app-server behind the `Agent` protocol."""
