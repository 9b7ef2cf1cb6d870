"""Gives input to the model again after a usage limit or an outage of the model's provider.

A *retry* is a job that holds copies of a failed turn's input, so it is stored, listed, cancelled
and forgotten like any other job. Each copy keeps its turn's origin, and passes the access checks
again when it fires. Its key is fixed, so the inbox takes it only once, and it shares its `request`
with the original, so a tool call that has had its effect is not made again.

Jobs and configured schedules are retried unasked. Other input is retried only after a person has
pressed Continue, and such a retry is called a *continuation*. A repeating job or schedule does not
fire while it has a retry, which is what pauses it.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .. import notices
from ..events.event import SCHEDULE_PREFIX
from ..store.inbox import as_retries
from ..store.jobs import Job
from ..store.records import InboxItem
from ..store.tables import RETRY_RULE
from ..types.agent import Failure, FailureKind
from ..types.messages import Address, Inbound, Kind, Origin
from ..utils import limits
from ..utils.clock import Clock
from .pending import PendingJobs

FIRST_WAIT_S = 30  # each further wait is four times as long,
LONGEST_WAIT_S = 3600  # up to this
_LATEST_RESET_S = 366 * 86_400  # a reset that is further ahead is taken for a mistake
_TIMESTAMP_STEP_S = 0.001  # stored times are cut to this

Source = int | str  # a job's id, or the source of a configured schedule's events


def source_of(inbound: Inbound) -> Source | None:
    """Return the job or configured schedule that produced this input, if one did."""
    is_scheduled = inbound.kind is Kind.EVENT and inbound.source.startswith(SCHEDULE_PREFIX)
    return inbound.source if is_scheduled else inbound.job


def repeating_source(inbound: Inbound) -> Source | None:
    """Return the input's source if that fires repeatedly. Only a one-off job is `addressed`."""
    return None if inbound.addressed else source_of(inbound)


def is_continuation(job: Job) -> bool:
    return bool(job.retries) and not source_of(job.retries[0])


def paused_sources(jobs: Iterable[Job]) -> set[Source]:
    """Return the repeating jobs and schedules that wait for a retry."""
    return set(filter(None, (repeating_source(job.retries[0]) for job in jobs if job.retries)))


def has_no_tries_left(inbound: Inbound) -> bool:
    allowed = limits.REPEATING_RETRIES if repeating_source(inbound) else limits.RETRIES
    return inbound.retries >= allowed


@dataclass(frozen=True, slots=True)
class Postponed:
    """The input of a failed turn that will be tried again without anyone asking."""

    items: list[InboxItem]
    due_at: float
    is_news: bool  # the chat does not know of this wait yet


class _Told(NamedTuple):
    """What a chat knows of its wait."""

    due_at: float
    of_usage_limit: bool
    of_repeating_work: bool


class Retries:
    """Adds the retries of failed turns, and ends their wait when a person has gone on by hand."""

    def __init__(self, jobs: PendingJobs, clock: Clock) -> None:
        self._jobs = jobs
        self._clock = clock
        # By chat. After a restart the cause is unknown, and is not announced again.
        self._told = {
            job.conversation: _Told(
                job.due_at, True, bool(paused_sources(jobs.of(job.conversation)))
            )
            for job in jobs
            if job.retries
        }

    def reset_time(self, failure: Failure) -> float | None:
        """Return when the failure's limit resets, if that is known and lies ahead."""
        now, resets_at = self._clock.now(), failure.resets_at
        return resets_at if resets_at and now < resets_at < now + _LATEST_RESET_S else None

    def postpone(
        self,
        turn: int,
        origin: Origin,
        items: Sequence[InboxItem],
        cause: FailureKind,
        resets_at: float | None,
    ) -> Postponed | None:
        """Add a retry for each job, schedule and continuation among a failed turn's input."""
        if cause not in notices.PAUSED_BY:
            return None
        groups: defaultdict[Source | None, list[Inbound]] = defaultdict(list)
        postponed: list[InboxItem] = []
        for item, copy in zip(items, as_retries([it.inbound for it in items], origin), strict=True):
            if self._is_retried_unasked(item.inbound):
                groups[source_of(copy)].append(replace(copy, retries=item.inbound.retries + 1))
                postponed.append(item)
        if not postponed:
            return None
        inbounds = [item.inbound for item in postponed]
        wait_s = FIRST_WAIT_S * 4 ** min(inbound.retries for inbound in inbounds)
        due_at = resets_at or self._clock.now() + min(wait_s, LONGEST_WAIT_S)
        restored, paused = any(item.restored for item in postponed), paused_sources(self._jobs)
        for source, copies in groups.items():
            if source not in paused:  # One firing stands for all those that were missed.
                self.add(turn, copies[-1:] if source else copies, due_at, restored=restored)

        at_limit = cause is FailureKind.USAGE_LIMIT
        is_news = self._note_wait(inbounds, due_at, at_limit=at_limit, at_reset=bool(resets_at))
        return Postponed(postponed, due_at, is_news)

    def add(
        self, turn: int, copies: Sequence[Inbound], due_at: float, *, restored: bool = False
    ) -> Job:
        """Add the job that gives these copies of a failed turn's input to the model."""
        first, now = copies[0], self._clock.now()
        assert first.origin
        people = {copy.person for copy in copies}
        job = Job(
            id=next(self._jobs.ids),
            conversation=first.conversation,
            turn_id=turn,
            person=first.person if len(people) == 1 else None,
            sender=first.sender if len(people) == 1 else None,
            workspace=first.origin.folder,
            origin=first.origin,
            prompt=_describe(first)[: limits.JOB_CHARS],
            rule=RETRY_RULE,
            cron=None,
            chain=0,
            created_at=now,
            due_at=max(due_at, now),
            counted_at=now,
            restored=restored,
            retries=tuple(copies),
        )
        self._jobs.add(job)
        return job

    def turn_answered(
        self, address: Address, origin: Origin, items: Sequence[InboxItem]
    ) -> list[Job]:
        """Note that the model answers in this chat. Return the continuations that this cancels.

        A person who has gone on in the same thread may have finished the work or changed their
        mind, so their continuation must not run later, when nobody is watching. Jobs and schedules
        need not wait any longer.
        """
        self._told.pop(address, None)
        cancelled = []
        for job in self._jobs.retries_in(address):
            writers = {
                item.inbound.person
                for item in items
                if item.inbound.kind is Kind.MESSAGE
                and item.inbound.addressed
                and not item.inbound.repeats
                and (item.received_at or 0) >= job.created_at - _TIMESTAMP_STEP_S
            }
            if writers and not is_continuation(job):
                self._jobs.make_due(job)
            elif job.person and job.person in writers and _same_thread(job.origin, origin):
                self._jobs.cancel(job)
                cancelled.append(job)
        return cancelled

    def gave_up(self, address: Address) -> None:
        """Note that a wait has ended without an answer, so that the chat hears of the next one."""
        self._told.pop(address, None)

    def _note_wait(
        self, inputs: Sequence[Inbound], due_at: float, *, at_limit: bool, at_reset: bool
    ) -> bool:
        """Record that this input waits, and return whether its chat needs a notice of that."""
        address = inputs[0].conversation
        told = self._told.get(address)
        if not told or self._clock.now() > told.due_at + LONGEST_WAIT_S:  # That wait is over.
            told = _Told(0, False, False)
        first_tries = [inbound for inbound in inputs if not inbound.retries]
        is_repeating = all(map(repeating_source, inputs))
        self._told[address] = _Told(
            due_at, told.of_usage_limit or at_limit, told.of_repeating_work or is_repeating
        )
        return (
            (at_reset and due_at != told.due_at)
            or (at_limit and not told.of_usage_limit)
            or any(not (told.of_repeating_work and repeating_source(it)) for it in first_tries)
        )

    def _is_retried_unasked(self, inbound: Inbound) -> bool:
        is_waited_for = bool(inbound.retries or source_of(inbound))
        return is_waited_for and not has_no_tries_left(inbound)


def _describe(inbound: Inbound) -> str:
    """Name a retry for people and for the model. An outside event's text is not trusted there."""
    if source_of(inbound):
        return f"Try again: {inbound.text}"
    if inbound.kind is Kind.EVENT:
        return f"Continue: an event from {inbound.source}"
    return f"Continue: {inbound.text or ', '.join(file.name for file in inbound.attachments)}"


def _same_thread(origin: Origin | None, other: Origin) -> bool:
    return origin is not None and origin.first_turn == other.first_turn
