"""Runs Claude Code as an agent, with one stream-json process for each conversation."""
