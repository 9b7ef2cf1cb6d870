"""From accepted input to its last word: the inbox, conversations and their turns."""
