"""Input that no person typed: MCP sources, schedules and posted events."""
