"""What a bot adds of its own: tools for the model, and commands for people."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtime.protocols.agent import Tool
from runtime.protocols.messages import Role


@dataclass(frozen=True, slots=True)
class Sender:
    id: str  # CHANNEL:ID
    name: str  # as they gave it, so it proves nothing
    role: Role


@dataclass(frozen=True, slots=True)
class Context:
    """Where a tool or a command is used, and for whom. The model has no say in it."""

    conversation: str
    person: Sender | None  # None unless all of the turn's input is one person's
    workspace: Path
    arguments: str = ""  # what follows a command's name


@dataclass(frozen=True, slots=True)
class BotTool:
    tool: Tool
    check: Callable[[Any], dict[str, Any]]  # the model's arguments. Raises ValueError
    call: Callable[[Context, dict[str, Any]], Awaitable[str]]  # with what `check` gave
    approval: bool
    timeout_s: float


@dataclass(frozen=True, slots=True)
class BotCommand:
    name: str
    description: str
    call: Callable[[Context], Awaitable[str]]  # gives Markdown
    timeout_s: float


MENU = {  # the commands that every bot has
    "start": "What this bot is",
    "help": "List the commands",
    "new": "Start a fresh conversation",
    "stop": "Stop the work under way",
    "status": "What is going on",
    "last": "Send the last answer again",
    "model": "Show or choose the model and effort",
    "project": "Show or choose the project",
    "compact": "Shorten the model's memory of this conversation",
    "usage": "Tokens used, and the account's limits",
}
REPLACEABLE = ("start", "help")  # a bot may introduce itself in its own words


def menu(own: Iterable[BotCommand]) -> dict[str, str]:
    return MENU | {each.name: each.description for each in own}
