"""Validates, dispatches and executes the model's tool calls."""

from .. import message_tool

# A bot may not give these names to its own tools. It may replace any other built-in tool.
RESERVED_TOOL_NAMES = frozenset({message_tool.NAME})
