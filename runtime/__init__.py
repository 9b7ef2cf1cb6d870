"""The engine. Outside `agents/`, it names no channel and no agent."""
