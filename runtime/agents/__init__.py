"""The built-in agents, Codex and Claude Code, and the code that runs and supervises any agent."""
