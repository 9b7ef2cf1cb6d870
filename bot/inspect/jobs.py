"""Describes jobs and background commands in words, for the inspection page."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from cronsim import CronSim, CronSimError

from ..runtime.store.reports import jobs as store
from ..runtime.store.tables import RETRY_RULE, BackgroundRow, JobRow, TurnRow
from ..runtime.utils.clock import from_timestamp
from ..runtime.utils.times import format_duration
from .rows import PAGE_ROWS

_OVERDUE_S = 60  # A job may be this late while the bot is merely busy.
_PROBLEMS = {
    "dropped": "Its person or chat was removed.",
    "unreadable": "Its record could not be read, so it was given up.",
}


@dataclass(frozen=True, slots=True)
class ShownJob:
    row: JobRow
    rule: str
    state: str
    tone: str  # the class that colours the state
    problem: str = ""
    ahead: str = ""  # how long it is until a pending job is due
    failed_turn: int | None = None

    @property
    def is_retry(self) -> bool:
        return self.row.rule == RETRY_RULE

    @property
    def has_turns(self) -> bool:
        """Whether turns name this job. A retry's turn names the job of its original input."""
        return not (self.is_retry or self.row.plain)


@dataclass(frozen=True, slots=True)
class JobsPage:
    pending: list[ShownJob]
    ended: list[ShownJob]
    commands: list[BackgroundRow]
    has_older: bool


def page_of(database: Path, number: int, also: int | None, now: float) -> JobsPage:
    """Return a page of what has ended. The first one also has all that is pending or running.

    `also` is a job that a link points to. It is shown even if it belongs on a later page.
    """
    skip = (number - 1) * PAGE_ROWS
    pending = store.pending_jobs(database) if number == 1 else []
    running = store.running_commands(database) if number == 1 else []
    ended = store.ended(database, JobRow, skip=skip, limit=PAGE_ROWS + 1)
    commands = store.ended(database, BackgroundRow, skip=skip, limit=PAGE_ROWS + 1)
    linked = store.job(database, also) if also else None
    rows = {row.id: row for row in [*pending, *ended[:PAGE_ROWS], *filter(None, [linked])]}
    turns = store.last_turns(database, [*rows.values()])
    shown = [_describe(row, turns.get(row.id), now) for row in rows.values()]
    return JobsPage(
        pending=[job for job in shown if not job.row.ended_at],
        ended=[job for job in shown if job.row.ended_at],
        commands=[*running, *commands[:PAGE_ROWS]],
        has_older=max(len(ended), len(commands)) > PAGE_ROWS,
    )


def added_by(database: Path, turn: int, now: float) -> list[ShownJob]:
    """Return the jobs that a turn scheduled, or that try its input again."""
    return [_describe(row, None, now) for row in store.added_by(database, turn)]


def _describe(row: JobRow, last_turn: TurnRow | None, now: float) -> ShownJob:
    rule = _rule_in_words(row)
    if row.outcome in _PROBLEMS:
        return ShownJob(row, rule, row.outcome, "bad", _PROBLEMS[row.outcome])
    wait = ""
    if not row.ended_at:
        if (late := now - from_timestamp(row.due_at)) > _OVERDUE_S:
            return ShownJob(row, rule, "overdue", "warn", f"It is {format_duration(late)} late.")
        wait = format_duration(-late)
    if last_turn and last_turn.outcome == "failed" and row.outcome != "cancelled":
        cause = (last_turn.error or "no cause was recorded").rstrip(".")
        problem = f"Its last turn failed: {cause}."
        return ShownJob(row, rule, "failed", "bad", problem, wait, last_turn.id)
    if row.rule == RETRY_RULE and not row.ended_at:
        return ShownJob(row, rule, "paused", "warn", ahead=wait)
    tone = "silent" if row.ended_at else "open"
    return ShownJob(row, rule, row.outcome or "scheduled", tone, ahead=wait)


def _rule_in_words(row: JobRow) -> str:
    """Say when a job runs. A rule that cannot be read is returned as it is stored."""
    if row.rule == RETRY_RULE:
        return "Tries again after a limit or an outage"
    kind, _, value = row.rule.partition(" ")
    with suppress(ValueError, OverflowError, CronSimError):
        match kind:
            case "in_s":
                return f"Once, {format_duration(float(value))} after it was set"
            case "at":
                return "Once, at a set time"
            case "cron":
                words = CronSim(value, datetime.fromisoformat(row.due_at)).explain()
                return f"{words}, by the bot's clock"
    return row.rule
