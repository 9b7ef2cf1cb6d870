"""Runs Codex as an agent, through one `codex app-server` that all conversations share."""
