"""The /start and /help commands. They list only what works in this chat for this person."""

from collections.abc import Awaitable

from ..types.channel import Channel
from ..types.messages import Role
from ..types.notice import Notice
from ..utils.text import escape_markdown, excerpt
from .base import OPTIONAL_REQUEST_S, Command, CommandContext, Condition, command
from .skills import list_skills

MAX_LISTED_SKILLS = 30
_DESCRIPTION_CHARS = 70


@command("start", "What this bot is", role=Role.GUEST, visitors=True)
async def start(ctx: CommandContext) -> str:
    return await _introduction(ctx)


@command("help", "List the commands and skills", role=Role.GUEST, visitors=True)
async def help(ctx: CommandContext) -> str:
    text, mark = await _introduction(ctx), ctx.channel.abilities.command_mark
    skills = await list_skills(ctx, OPTIONAL_REQUEST_S)
    lines = [
        f"{escape_markdown(mark + name)}: {excerpt(skills[name].description, _DESCRIPTION_CHARS)}"
        for name in sorted(skills.keys() - ctx.services.commands.keys())
    ]
    if (more := len(lines) - MAX_LISTED_SKILLS) > 0:
        lines[MAX_LISTED_SKILLS:] = [f"and {more} more"]
    return "\n".join([text, "", "Skills:", *lines]) if lines else text


async def _introduction(ctx: CommandContext) -> str:
    accepted = "a message" if ctx.services.is_assistant else "a task"
    if type(ctx.channel).fetch is not Channel.fetch:  # the channel can download attachments
        accepted += ", a screenshot"
        accepted += ", a file or a voice note" if ctx.services.has_voice else " or a file"
    introduction = Notice("introduction_assistant")
    if not ctx.services.is_assistant:
        slots = {"agent": ctx.agent.title, "workspace": ctx.describe_workspace()}
        introduction = Notice("introduction_coding", slots)
    mark = ctx.channel.abilities.command_mark
    commands = "\n".join(
        escape_markdown(f"{mark}{listed.name}: {listed.description}")
        for listed in await _listed_commands(ctx)
    )
    slots = {"introduction": ctx.words(introduction), "accepted": accepted, "commands": commands}
    return ctx.words(Notice("start", slots))


async def _listed_commands(ctx: CommandContext) -> list[Command]:
    commands = ctx.offered.values()
    allowed = [cmd for cmd in commands if cmd.name != "start" and ctx.may_use(cmd)]
    is_met: dict[Condition | None, bool] = {None: True}  # a shared condition is evaluated once
    for condition in (cmd.listed_if for cmd in allowed):
        if condition and condition not in is_met:
            result = condition(ctx)
            is_met[condition] = await result if isinstance(result, Awaitable) else result
    return [cmd for cmd in allowed if is_met[cmd.listed_if]]
