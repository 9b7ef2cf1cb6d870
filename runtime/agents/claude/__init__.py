"""Claude Code, over its stream-json pipes: one process for each conversation."""
