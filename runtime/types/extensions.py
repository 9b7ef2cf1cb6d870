"""What a bot adds of its own: tools for the model, and commands for people."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .agent import Tool
from .messages import Role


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
    # The same for every repeat of this call, such as after a crash, and for no other call.
    idempotency_key: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True)
class BotTool:
    tool: Tool
    check: Callable[[Any], dict[str, Any]]  # the model's arguments. Raises ValueError
    call: Callable[[Context, dict[str, Any]], Awaitable[str]]  # with what `check` gave
    approval: bool
    timeout_s: float
    role: Role  # the least that a turn must have
    repeatable: bool = False  # a call that was cut off may be made again
    cancellable: bool = True  # False for a plain `def`, whose thread cannot be stopped


@dataclass(frozen=True, slots=True)
class BotCommand:
    name: str
    description: str
    call: Callable[[Context], Awaitable[str]]  # gives Markdown
    timeout_s: float
    role: Role
    cancellable: bool = True  # as for a tool


@dataclass(frozen=True, slots=True)
class MenuEntry:
    """A command, and the least role that may type it or press a button that stands for it."""

    description: str
    private: Role  # in a conversation that is one person's
    shared: Role  # in any other


_OWNER, _MEMBER, _GUEST = Role.OWNER, Role.MEMBER, Role.GUEST
MENU = {  # the commands that every bot has
    "start": MenuEntry("What this bot is", _GUEST, _GUEST),
    "help": MenuEntry("List the commands and skills", _GUEST, _GUEST),
    "new": MenuEntry("Start a fresh conversation", _GUEST, _MEMBER),
    "resume": MenuEntry("Go on with an earlier conversation", _GUEST, _MEMBER),
    "stop": MenuEntry("Stop the work under way", _GUEST, _GUEST),
    "status": MenuEntry("What is going on", _GUEST, _GUEST),
    "jobs": MenuEntry("List or cancel jobs and background commands", _GUEST, _GUEST),
    "last": MenuEntry("Send the last answer again", _GUEST, _GUEST),
    "model": MenuEntry("Show or choose the model and effort", _GUEST, _MEMBER),
    "agent": MenuEntry("Show or choose the agent", _GUEST, _MEMBER),
    "project": MenuEntry("Show or choose the project", _GUEST, _MEMBER),
    "branch": MenuEntry("Work on a git branch, in a folder of its own", _MEMBER, _MEMBER),
    "diff": MenuEntry("Show what is not committed", _MEMBER, _MEMBER),
    "review": MenuEntry("Review what is not committed, or what you name", _MEMBER, _MEMBER),
    "handoff": MenuEntry("Go on in the agent's own CLI", _OWNER, _OWNER),
    "compact": MenuEntry("Shorten the model's memory of this conversation", _GUEST, _MEMBER),
    "usage": MenuEntry("Tokens used, and the account's limits", _GUEST, _GUEST),
    "invite": MenuEntry("Make a link that lets one more person in", _OWNER, _OWNER),
    "people": MenuEntry("List people and groups, and change or remove them", _OWNER, _OWNER),
    "allow": MenuEntry("Let me work in this group", _OWNER, _OWNER),
    "reload": MenuEntry("Read config.toml again", _OWNER, _OWNER),
}
# A bot may introduce itself in its own words, and may have had a command before Lastword did.
REPLACEABLE = (
    *("start", "help", "jobs", "agent", "branch", "diff", "invite", "people", "allow", "reload"),
    *("resume", "review", "handoff"),
)


def entries(own: Iterable[BotCommand]) -> dict[str, MenuEntry]:
    return MENU | {each.name: MenuEntry(each.description, each.role, each.role) for each in own}


def menu(own: Iterable[BotCommand]) -> dict[str, str]:
    return {name: each.description for name, each in entries(own).items()}
