"""/jobs."""

from collections.abc import Awaitable

from ..conversation.background import BackgroundTracker
from ..conversation.conversation import Conversation
from ..jobs.pending import PendingJobs
from ..store.jobs import BackgroundCommand
from ..store.records import InboxItem
from ..types.menu import Choice, Menu
from ..utils.text import excerpt
from ..utils.times import format_time
from .command import Answer

LINE_CHARS = 120
NOT_YOURS = "Only a member or an owner can cancel what somebody else asked for."


def jobs(
    conversation: Conversation,
    item: InboxItem,
    arguments: str,
    *,
    jobs: PendingJobs,
    background: BackgroundTracker,
) -> Answer | Awaitable[Answer]:
    address, person = conversation.address, item.inbound.person
    is_guest = conversation.guest(item)
    opening = ""
    match arguments.casefold().split():
        case ["cancel", number]:
            if job := jobs.find(address, number):
                if is_guest and job.person != person:
                    return NOT_YOURS
                jobs.cancel(job)
                return f"Cancelled job {job.id}: {excerpt(job.prompt, LINE_CHARS)}"
            opening = "That job has already fired or been cancelled, or never was here."
        case ["stop", number]:
            if command := next((e for e in background.of(address) if str(e.id) == number), None):
                if is_guest and command.person != person:
                    return NOT_YOURS
                return _stop(conversation, command)
            opening = "That command is not running."
    return _listed(conversation, opening, jobs, background)


async def _stop(conversation: Conversation, command: BackgroundCommand) -> str:
    if await conversation.stop_command(command.agent, command.step):
        return f"Stopped command {command.id}: {excerpt(command.command, LINE_CHARS)}"
    return "That command has just ended."


def _listed(
    conversation: Conversation, opening: str, jobs: PendingJobs, background: BackgroundTracker
) -> Menu:
    paragraphs, choices = [], []
    for job in jobs.of(conversation.address):
        whose = f", for {excerpt(job.sender, 40)}" if job.sender else ""
        task = excerpt(job.prompt, LINE_CHARS)
        paragraphs.append(f"**Job {job.id}**{whose}: {task}\nDue {jobs.when(job)}.")
        choices.append(Choice(f"Cancel job {job.id}", f"jobs cancel {job.id}"))
    for each in background.of(conversation.address):
        line, since = excerpt(each.command, LINE_CHARS), format_time(each.created_at, jobs.zone)
        paragraphs.append(f"**Command {each.id}**: {line}\nIn the background since {since}.")
        choices.append(Choice(f"Cancel command {each.id}", f"jobs stop {each.id}"))
    listed = paragraphs or ["There are no jobs and no background commands here."]
    return Menu("\n\n".join(filter(None, [opening, *listed])), choices)


def status_lines(
    conversation: Conversation, *, jobs: PendingJobs, background: BackgroundTracker
) -> list[str]:
    running = background.of(conversation.address)
    lines = [f"In the background: {excerpt(each.command, LINE_CHARS)}" for each in running]
    if pending := jobs.of(conversation.address):
        soonest = format_time(pending[0].due_at, jobs.zone)
        lines.append(f"Jobs: {len(pending)}, the next on {soonest}. /jobs lists them.")
    return lines
