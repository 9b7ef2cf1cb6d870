"""Lists the built-in chat commands, and combines them with a bot's custom ones."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from ..types.extensions import BotCommand
from . import (
    agent,
    branch,
    control,
    diff,
    forget,
    help,
    jobs,
    memory,
    model,
    people,
    plan,
    project,
    queue,
    resume,
    status,
    undo,
    why,
)
from .base import Command
from .custom import as_command

BUILT_IN_COMMANDS = (  # in the order of /help and of the channel's menu
    help.start,
    help.help,
    control.new,
    resume.resume,
    control.stop,
    queue.queue,
    plan.plan,
    status.status,
    jobs.jobs,
    status.last,
    why.why,
    model.model,
    agent.agent,
    project.project,
    branch.branch,
    diff.diff,
    undo.undo,
    undo.redo,
    diff.review,
    resume.handoff,
    control.compact,
    model.usage,
    memory.remember,
    memory.memory,
    forget.forget,
    people.invite,
    people.people,
    people.allow,
    control.reload,
)
BUILT_IN_COMMAND_NAMES = frozenset(command.name for command in BUILT_IN_COMMANDS)
RESERVED_COMMAND_NAMES = frozenset(
    command.name for command in BUILT_IN_COMMANDS if command.reserved
)
_MEMORY_COMMANDS = (memory.remember, memory.memory)
# The assistant profile has no skills and no background commands.
_ASSISTANT_DESCRIPTIONS = {"help": "List the commands", "jobs": "List or cancel scheduled jobs"}


def all_commands(
    custom: Collection[BotCommand] = (), *, assistant: bool = False
) -> dict[str, Command]:
    """Return a bot's commands by name. A custom command replaces a built-in one of its name."""
    built_in = _assistant_commands() if assistant else BUILT_IN_COMMANDS
    return {command.name: command for command in _combine(built_in, custom)}


def visitor_commands(custom: Collection[BotCommand] = ()) -> dict[str, Command]:
    """Return the commands that visitors have. One that is closed to them replaces none of these."""
    commands = _combine(_assistant_commands(), custom)
    return {command.name: command for command in commands if command.visitors}


def replaces_memory(custom: Iterable[BotCommand]) -> bool:
    """Return whether the bot has a /remember or a /memory of its own, which turns ours off.

    Half of the feature would save entries that nobody can list, or list entries that nobody saved.
    """
    return any(own.name == ours.name for own in custom for ours in _MEMORY_COMMANDS)


def help_lines(commands: Mapping[str, Command]) -> dict[str, str]:
    """Return the description of each command, by name, for a channel to show."""
    return {name: command.description for name, command in commands.items()}


def _combine(built_in: Iterable[Command], custom: Collection[BotCommand]) -> list[Command]:
    left_out = _MEMORY_COMMANDS if replaces_memory(custom) else ()
    return [*(command for command in built_in if command not in left_out), *map(as_command, custom)]


def _assistant_commands() -> list[Command]:
    return [
        replace(command, description=_ASSISTANT_DESCRIPTIONS.get(command.name, command.description))
        for command in BUILT_IN_COMMANDS
        if not command.coding_only
    ]
