"""The /jobs command, which lists and cancels scheduled jobs and background shell commands.

`/jobs continue TURN` is what the Continue button of a usage-limit notice sends.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from .. import notices
from ..jobs.retries import is_continuation, source_of
from ..store.jobs import BackgroundCommand, Job
from ..types.menu import Choice, Menu
from ..types.messages import Role
from ..utils import limits
from ..utils.text import excerpt
from ..utils.times import format_time, format_when
from .base import Answer, CommandContext, command

_EXCERPT_CHARS = 120
NOT_YOURS = "Only a member or an owner can cancel what somebody else asked for."
NOTHING_TO_CONTINUE = "That has been taken up again already, or can no longer be continued."


@command("jobs", "List or cancel jobs and background commands", role=Role.GUEST, visitors=True)
def jobs(ctx: CommandContext) -> Answer | Awaitable[Answer]:
    match ctx.arguments.casefold().split():
        case ["cancel", number]:
            return _cancel_job(ctx, number)
        case ["continue", turn] if turn.isdecimal() and len(turn) < 18 and not ctx.is_visitor:
            return _continue(ctx, int(turn))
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


def stop_continuations(ctx: CommandContext, only: Callable[[Job], bool] = lambda job: True) -> bool:
    """Cancel the work that waits for a reset, as /stop does. Return whether there was any."""
    waiting = filter(only, ctx.services.jobs.retries_in(ctx.address))
    stopped = [job for job in waiting if is_continuation(job) and _may_cancel(ctx, job.person)]
    for job in stopped:
        ctx.services.jobs.cancel(job)
        ctx.services.outbox.mention(ctx.address, notices.continuation_stopped(job.id, job.prompt))
    return bool(stopped)


def _may_cancel(ctx: CommandContext, requester: str | None) -> bool:
    return not ctx.is_guest or requester == ctx.person


def _cancel_job(ctx: CommandContext, number: str) -> Answer:
    if not (job := ctx.services.jobs.find(ctx.address, number)):
        return _list(ctx, "That job has already fired or been cancelled, or never was here.")
    if not _may_cancel(ctx, job.person):
        return NOT_YOURS
    ctx.services.jobs.cancel(job)
    return f"Cancelled job {job.id}: {excerpt(job.prompt, _EXCERPT_CHARS)}"


async def _continue(ctx: CommandContext, turn: int) -> Answer:
    """Continue a turn at its limit's reset, along with the others of its people that met it."""
    services = ctx.services
    limited = await services.store.cut_off_by_limit(ctx.address, turn)
    if not limited or services.erasures.is_held(ctx.address):
        return NOTHING_TO_CONTINUE
    waiting = services.jobs.retries_in(ctx.address)
    taken = {copy.key for job in waiting for copy in job.retries}
    inputs = {
        id: [copy for copy in copies if not (source_of(copy) or copy.key in taken)]
        for id, copies in limited.inputs.items()
    }
    if not (people := {copy.person for copy in inputs[turn]}):
        already = [job for job in waiting if job.turn_id == turn]
        return _describe_continuation(ctx, already) if already else NOTHING_TO_CONTINUE
    if ctx.is_guest and people != {ctx.person}:
        return "Only a member or an owner can continue what somebody else asked for."
    turns = [id for id, copies in inputs.items() if {copy.person for copy in copies} == people]
    room = limits.JOBS - len(services.jobs.of(ctx.address))
    if room < 1:
        return f"There are {limits.JOBS} jobs here already. Cancel one with /jobs, then try again."
    others = [id for id in turns if id != turn][: room - 1]
    added = [
        services.retries.add(
            id, [replace(copy, retries=1) for copy in inputs[id]], limited.resets_at
        )
        for id in sorted([turn, *others])
    ]
    return _describe_continuation(ctx, added)


def _describe_continuation(ctx: CommandContext, jobs: Sequence[Job]) -> Answer:
    due_at, now = jobs[0].due_at, ctx.services.clock.now()
    lines = "\n".join(f"**Job {job.id}**: {excerpt(job.prompt, _EXCERPT_CHARS)}" for job in jobs)
    if due_at <= now:
        return f"I will continue now, as the limit has reset.\n\n{lines}"
    when = format_when(due_at, now, ctx.services.jobs.zone)
    choices = [_cancel_choice(job) for job in jobs if _may_cancel(ctx, job.person)]
    return Menu(f"I will continue {when}.\n\n{lines}", choices)


def _cancel_choice(job: Job) -> Choice:
    return Choice(f"Cancel job {job.id}", f"jobs cancel {job.id}")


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
            choices.append(_cancel_choice(job))
    for running in ctx.services.background.of(ctx.address):
        line = excerpt(running.command, _EXCERPT_CHARS)
        since = format_time(running.created_at, pending.zone)
        paragraphs.append(f"**Command {running.id}**: {line}\nIn the background since {since}.")
        if _may_cancel(ctx, running.person):
            choices.append(Choice(f"Cancel command {running.id}", f"jobs stop {running.id}"))
    nothing = "no jobs" if ctx.services.is_assistant else "no jobs and no background commands"
    listed = paragraphs or [f"There are {nothing} here."]
    return Menu("\n\n".join(filter(None, [preface, *listed])), choices)
