"""Lists the built-in chat commands, and combines them with a bot's custom ones."""

from collections.abc import Iterable

from ..types.extensions import BotCommand
from . import agent, branch, control, diff, help, jobs, model, people, project, resume, status
from .base import Command
from .custom import as_command

BUILT_IN_COMMANDS = (  # in the order of /help and of the channel's menu
    help.start,
    help.help,
    control.new,
    resume.resume,
    control.stop,
    status.status,
    jobs.jobs,
    status.last,
    model.model,
    agent.agent,
    project.project,
    branch.branch,
    diff.diff,
    diff.review,
    resume.handoff,
    control.compact,
    model.usage,
    people.invite,
    people.people,
    people.allow,
    control.reload,
)
RESERVED_COMMAND_NAMES = frozenset(
    command.name for command in BUILT_IN_COMMANDS if command.reserved
)


def all_commands(custom: Iterable[BotCommand] = ()) -> dict[str, Command]:
    """Return a bot's commands by name. A custom command replaces a built-in one of its name."""
    return {command.name: command for command in (*BUILT_IN_COMMANDS, *map(as_command, custom))}


def command_menu(custom: Iterable[BotCommand] = ()) -> dict[str, str]:
    """Return the description of each of a bot's commands, by name, for a channel to show."""
    return {name: command.description for name, command in all_commands(custom).items()}
