"""The in-memory state of one conversation, which the conversation shares with its turns."""
