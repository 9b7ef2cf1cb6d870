"""The /jobs command, which lists and cancels scheduled jobs and background shell commands."""

from collections.abc import Awaitable

from ..store.jobs import BackgroundCommand
from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..utils.text import excerpt
from ..utils.times import format_time
from .base import Answer, CommandContext, command

_EXCERPT_CHARS = 120
NOT_YOURS = "Only a member or an owner can cancel what somebody else asked for."


@command("jobs", "List or cancel jobs and background commands", role=Role.GUEST, visitors=True)
def jobs(ctx: CommandContext) -> Answer | Awaitable[Answer]:
    match ctx.arguments.casefold().split():
        case ["cancel", number]:
            return _cancel_job(ctx, number)
        case ["stop", number]:
            for running in ctx.services.background.of(ctx.address):
                if str(running.id) == number:
                    return _stop(ctx, running) if _may_cancel(ctx, running.person) else NOT_YOURS
            return _list(ctx, "That command is not running.")
    return _list(ctx)


def job_status_lines(ctx: CommandContext) -> list[str]:
    """Return the lines of /status about background commands and scheduled jobs."""
    lines = [
        f"In the background: {excerpt(running.command, _EXCERPT_CHARS)}"
        for running in ctx.services.background.of(ctx.address)
    ]
    if pending := ctx.services.jobs.of(ctx.address):
        soonest = format_time(pending[0].due_at, ctx.services.jobs.zone)
        lines.append(f"Jobs: {len(pending)}, the next on {soonest}. /jobs lists them.")
    return lines


def _may_cancel(ctx: CommandContext, requester: str | None) -> bool:
    return not ctx.is_guest or requester == ctx.person


def _cancel_job(ctx: CommandContext, number: str) -> Answer:
    if not (job := ctx.services.jobs.find(ctx.address, number)):
        return _list(ctx, "That job has already fired or been cancelled, or never was here.")
    if not _may_cancel(ctx, job.person):
        return NOT_YOURS
    ctx.services.jobs.cancel(job)
    return f"Cancelled job {job.id}: {excerpt(job.prompt, _EXCERPT_CHARS)}"


async def _stop(ctx: CommandContext, running: BackgroundCommand) -> str:
    if await ctx.services.background.stop(running):
        return f"Stopped command {running.id}: {excerpt(running.command, _EXCERPT_CHARS)}"
    return "That command has just ended."


def _list(ctx: CommandContext, preface: str = "") -> Menu:
    pending, paragraphs, choices = ctx.services.jobs, [], []
    for job in pending.of(ctx.address):
        whose = f", for {excerpt(job.sender, 40)}" if job.sender else ""
        task = excerpt(job.prompt, _EXCERPT_CHARS)
        paragraphs.append(f"**Job {job.id}**{whose}: {task}\nDue {pending.describe_due(job)}.")
        if _may_cancel(ctx, job.person):
            choices.append(Choice(f"Cancel job {job.id}", f"jobs cancel {job.id}"))
    for running in ctx.services.background.of(ctx.address):
        line = excerpt(running.command, _EXCERPT_CHARS)
        since = format_time(running.created_at, pending.zone)
        paragraphs.append(f"**Command {running.id}**: {line}\nIn the background since {since}.")
        if _may_cancel(ctx, running.person):
            choices.append(Choice(f"Cancel command {running.id}", f"jobs stop {running.id}"))
    nothing = "no jobs" if ctx.services.is_assistant else "no jobs and no background commands"
    listed = paragraphs or [f"There are {nothing} here."]
    return Menu("\n\n".join(filter(None, [preface, *listed])), choices)
