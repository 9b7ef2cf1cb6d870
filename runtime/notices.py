"""The notices that the bot itself sends to a chat, as opposed to the model's messages.

Their words are in prompts/notices.md: Markdown that names the cause, and then the next step.
A visitor reads only prompts/visitors.md. See `outbox/audience.py`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from .prompting.templates import PromptTemplates
from .types.agent import Failure, FailureKind
from .types.messages import Inbound, Role
from .types.notice import Notice
from .utils import limits
from .utils.text import escape_markdown, excerpt

STOPPED = Notice("stopped")
NOTHING_RUNNING = Notice("nothing_running")
NOT_YOURS = Notice("not_yours")
NEW_CONVERSATION = Notice("new_conversation")
COMPACTED = Notice("compacted")
NO_ANSWER = Notice("no_answer")
STALLED = Notice("stalled")
CRASHED = Notice("crashed")
RESTARTED = Notice("restarted")
LOOPING = Notice("looping")
BUG = Notice("bug")
TOO_MANY = Notice("too_many", {"limit": str(limits.WAITING_MESSAGES)})
TOO_LONG = Notice("too_long", {"limit": f"{limits.MESSAGE_CHARS:,}"})
CROWDED = Notice("crowded", for_owners=True)
DISK_LOW = Notice("disk_low", for_owners=True)
NO_TRANSCRIBER = Notice("no_transcriber", for_owners=True)
NO_PROJECT = Notice("no_project")
PROJECT_WAS_GONE = Notice("project_was_gone")
DEMOTED = Notice("demoted")
SHARED_WITH_REMOVED = Notice("shared_with_removed")
FROM_A_BACKUP = Notice("from_a_backup")
TOOL_IN_PLAN = Notice("tool_in_plan")
PLAN_CHOICES = Notice("plan_choices")
QUEUED = Notice("queued")
NO_APPROVER = Notice("no_approver", for_owners=True)
ANSWER_FIRST = Notice("answer_first")
PASSED_ON = Notice("passed_on")
NO_TEMPORAL = Notice("no_temporal")
FORGET_CONFIRM = Notice("forget_confirm")
FORGET_CANCELLED = Notice("forget_cancelled")
FORGET_ONLY_IN_PRIVATE = Notice("forget_only_in_private")
FORGOTTEN = Notice("forgotten")
FORGOTTEN_IN_PART = Notice("forgotten_in_part")

# What an agent's adapter reports when its own code raises.
UNEXPECTED_FAILURE = Failure(FailureKind.OTHER, "the bot met a fault, and its log has the cause")

# The failures that may pass with time, each with the notice that names it as the cause of a wait.
PAUSED_BY = {
    FailureKind.USAGE_LIMIT: Notice("paused_usage_limit"),
    FailureKind.RATE_LIMIT: Notice("paused_rate_limit"),
    FailureKind.UNREACHABLE: Notice("paused_outage"),
    FailureKind.TIMEOUT: Notice("paused_outage"),
    FailureKind.SERVER: Notice("paused_outage"),
}
_THIS_MACHINE = "the bot's machine"


def words(notice: Notice, templates: PromptTemplates | None = None) -> str:
    """Return a notice's words for anyone except a visitor, by default the built-in ones."""
    templates, name = templates or _built_in_templates(), f"notices.{notice.key}"
    if notice.agent_text and not templates.is_overridden(name):
        return notice.agent_text
    inner = words(notice.inner, templates) if notice.inner else ""
    return templates(name, **notice.slots, notice=inner)


@cache
def _built_in_templates() -> PromptTemplates:
    return PromptTemplates()


def plain(key: str, /, **slots: object) -> Notice:
    """Return a notice whose slots hold plain text, which is escaped."""
    return Notice(key, {name: escape_markdown(str(value)) for name, value in slots.items()})


def who(person: str, name: str | None) -> str:
    """Format a person as their name and their id. The id matters, as anyone can take any name."""
    return (
        f"{escape_markdown(' '.join(name.split()))} ({escape_markdown(person)})"
        if name
        else escape_markdown(person)
    )


# Turns and agents


def agent_failure(failure: Failure) -> Notice:
    """Return the notice for a failure that the agent has reported."""
    if replace(failure, worker=None) == UNEXPECTED_FAILURE:
        return BUG
    where = machine(failure.worker)
    slots = {"detail": escape_markdown(failure.detail.rstrip(".")), "machine": where}
    agent_text = failure.notice and failure.notice.replace(_THIS_MACHINE, where)
    return Notice(f"failure_{failure.kind}", slots, agent_text=agent_text)


def failure_keys(kind: FailureKind) -> list[str]:
    """Return the keys of the notices that can tell a chat of this kind of failure."""
    until = ["failure_usage_limit_until"] if kind is FailureKind.USAGE_LIMIT else []
    paused = [PAUSED_BY[kind].key] if kind in PAUSED_BY else []
    stalled = [STALLED.key] if kind is FailureKind.TIMEOUT else []
    return [f"failure_{kind}", *until, *paused, *stalled]


def machine(worker: str | None) -> str:
    """Name the machine on which an agent runs, as Markdown."""
    return f"the worker {escape_markdown(worker)}" if worker else _THIS_MACHINE


def error_text(error: str) -> str:
    """Return an error of the bot's own as a sentence in Markdown, with secrets masked."""
    return f"{excerpt(error, 1000).rstrip('.')}."


def limit_resets(when: str) -> Notice:
    return Notice("failure_usage_limit_until", {"when": when})


def retry_later(failure: Failure, when: str, *, repeating: bool) -> Notice:
    """Return the notice for input that is tried again unasked. `when` is from `format_when`."""
    cause = PAUSED_BY[failure.kind]
    return Notice("repeating_paused" if repeating else "retry_later", {"when": when}, cause)


def retries_used_up(count: int, notice: Notice) -> Notice:
    return Notice("retries_used_up", {"count": str(count)}, notice)


def continuation_cancelled(job: int, task: str) -> Notice:
    return Notice("continuation_cancelled", {"job": str(job), "task": excerpt(task, 120)})


def continuation_stopped(job: int, task: str) -> Notice:
    return replace(continuation_cancelled(job, task), key="continuation_stopped")


def many_reminders(model: str, count: int, turns: int) -> Notice:
    return plain("many_reminders", model=model, count=count, turns=turns)


def thread_open_elsewhere(agent: str) -> Notice:
    return Notice("thread_open_elsewhere", {"agent": agent})


def no_guests(agent: str) -> Notice:
    return Notice("no_guests", {"agent": agent})


def no_planning(agent: str) -> Notice:
    return Notice("no_planning", {"agent": agent})


def undelivered(reason: str) -> Notice:
    return plain("undelivered", reason=reason)


def messages_dropped(waiting: int) -> Notice:
    return Notice("dropped_one") if waiting == 1 else plain("dropped_several", count=waiting)


def command_ended(command: str) -> Notice:
    return Notice("background_command_ended", {"command": excerpt(command, 200)})


# Folders


def no_folder(folder: Path) -> Notice:
    return plain("no_folder", folder=folder)


def no_worktree(folder: Path) -> Notice:
    return plain("no_worktree", folder=folder)


def origin_gone(folder: Path) -> Notice:
    return plain("origin_gone", folder=folder)


def folder_not_allowed(folder: Path) -> Notice:
    return plain("folder_not_allowed", folder=folder)


def shared_checkout(top: Path) -> Notice:
    return plain("shared_checkout", folder=top)


# Tools


def tool_in_doubt(tool: str, *, by_restart: bool) -> Notice:
    key = "tool_cut_off_by_restart" if by_restart else "tool_cut_off"
    return replace(plain(key, tool=tool), for_owners=True)


def tool_running(tool: str) -> Notice:
    return plain("tool_running", tool=tool)


def tool_ended(tool: str, *, ok: bool) -> Notice:
    return replace(plain("tool_finished" if ok else "tool_failed", tool=tool), for_owners=not ok)


# Events and jobs


def about_events(sources: Iterable[str], notice: Notice) -> Notice:
    """Prefix a notice with the sources of its events, since nobody in the chat asked for them."""
    names = escape_markdown(", ".join(dict.fromkeys(sources)))
    return Notice("event_unanswered", {"sources": names}, notice)


def about_jobs(inputs: Sequence[Inbound], notice: Notice) -> Notice:
    """Prefix a notice with the text of any jobs, so that a reminder arrives without the model."""
    for inbound in reversed(inputs):
        if inbound.job:
            notice = Notice("job_unanswered", _job_slots(inbound), notice)
    return notice


def job_held(job: Inbound, *, by_plan: bool) -> Notice:
    return Notice("job_held_by_plan" if by_plan else "job_held", _job_slots(job))


def reminder(job: Inbound) -> Notice:
    """Return a plain reminder. The model wrote its text, so that is Markdown already."""
    slots = {"task": job.text, "due": job.meta.get("due", "")}
    return Notice("late_reminder" if "late" in job.meta else "reminder", slots)


def _job_slots(job: Inbound) -> dict[str, str]:
    return {"job": str(job.job), "task": excerpt(job.text, 500)}


def jobs_rate_limited(per_hour: int) -> Notice:
    return plain("jobs_rate_limited", limit=per_hour)


def events_rate_limited(source: str, per_hour: int) -> Notice:
    return plain("events_rate_limited", source=source, limit=per_hour)


# People. A `person` or an `owner` is the result of `who`.


def needs_role(what: str, role: Role) -> Notice:
    return plain("needs_owner" if role is Role.OWNER else "needs_member", what=what)


def over_limit(person: str, limit: int, resets: str, *, under_way: bool) -> Notice:
    slots = {"person": person, "limit": f"{limit:,}", "resets": resets}
    return Notice("over_limit_under_way" if under_way else "over_limit", slots)


def visitors_over_limit(limit: int, resets: str) -> Notice:
    return Notice("visitors_over_limit", {"limit": f"{limit:,}", "resets": resets}, for_owners=True)


def hourly_limit(limit: int, wait: str) -> Notice:
    return Notice("hourly_limit", {"limit": f"{limit:,}", "wait": wait})


def file_too_large(max_bytes: int) -> Notice:
    if not max_bytes:
        return Notice("no_files")
    return Notice("file_too_large", {"size": f"{max_bytes / 1e6:g} MB"})


def guest_asks(person: str, *, private: bool) -> Notice:
    return Notice("guest_asks_in_private" if private else "guest_asks", {"person": person})


def owner_was_asked(owner: str) -> Notice:
    return Notice("owner_was_asked", {"owner": owner})


# Workers


def no_worker(project: str) -> Notice:
    return plain("no_worker", project=project)


def worker_off(worker: str) -> Notice:
    return plain("worker_off", worker=worker)


def moved_to_worker(previous: str, worker: str) -> Notice:
    return plain("moved_to_worker", previous=previous, worker=worker)


def on_worker(error: str, worker: str) -> str:
    """Reword an error that points to the bot's machine, for something that happened on a worker."""
    return error.replace(_THIS_MACHINE, f"the worker {worker}")
