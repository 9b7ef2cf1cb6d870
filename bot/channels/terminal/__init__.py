"""Implements the terminal channel: the bot serves a socket, and `lastword chat` is its client."""
