"""The agents that come with Lastword, as a choice on the command line."""

from enum import StrEnum


class AgentName(StrEnum):
    CODEX = "codex"
    CLAUDE = "claude"
