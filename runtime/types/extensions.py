"""Describes the tools, commands and instructions that a bot adds, and the context they receive."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .agent import Tool
from .messages import Role


@dataclass(frozen=True, slots=True)
class Sender:
    """The person for whom a tool or a command runs."""

    id: str  # CHANNEL:ID
    name: str  # chosen by the person, so it proves nothing
    role: Role


@dataclass(frozen=True, slots=True)
class Context:
    """Says where and for whom a tool or a command runs. The model cannot influence these values."""

    conversation: str
    person: Sender | None  # None unless all of the turn's input comes from one person
    workspace: Path
    arguments: str = ""  # the text after a command's name
    # The same for every repeat of this call, such as after a crash, and for no other call.
    idempotency_key: str = field(default="", compare=False)


class File:
    """A file that a tool returns, alone or inside its result, for the model to send.

    It is no dataclass, because a result's dataclasses are written out as JSON.
    """

    def __init__(self, name: str, content: bytes | str) -> None:
        if not (isinstance(name, str) and isinstance(content, bytes | str)):
            raise TypeError('A File takes a name and its content, as in File("a.csv", b"1,2").')
        self.name = name
        self.content = content.encode() if isinstance(content, str) else content


class ToolOutput(NamedTuple):
    """What a custom tool returned: its text for the model, and the files in it."""

    text: str
    files: Sequence[File] = ()


@dataclass(frozen=True, slots=True)
class BotTool:
    """A function that a bot offers to the model with `@bot.tool`."""

    tool: Tool
    check: Callable[[Any], dict[str, Any]]  # validates the model's arguments, or raises ValueError
    call: Callable[[Context, dict[str, Any]], Awaitable[ToolOutput]]  # takes validated arguments
    approval: bool  # whether a person must approve each call
    timeout_s: float
    role: Role  # the lowest role that a turn must have to call it
    repeatable: bool = False  # whether an interrupted call may be made again
    cancellable: bool = True  # False for a plain `def`, whose thread cannot be stopped


@dataclass(frozen=True, slots=True)
class BotCommand:
    """A function that a bot offers to people as a chat command, with `@bot.command`."""

    name: str
    description: str
    call: Callable[[Context], Awaitable[str]]  # returns Markdown
    timeout_s: float
    role: Role  # the lowest role that may use it
    cancellable: bool = True  # False for a plain `def`, whose thread cannot be stopped


@dataclass(frozen=True, slots=True)
class BotInstructions:
    """A function that adds to the prompt for each turn, with `@bot.instructions`."""

    name: str
    call: Callable[[Context], Awaitable[str]]
    timeout_s: float
