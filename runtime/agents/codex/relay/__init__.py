"""Relays Codex's model requests, rewriting those that a strict provider would refuse."""
