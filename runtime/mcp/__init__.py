"""Connects to MCP servers, receives their notifications and offers their tools."""
