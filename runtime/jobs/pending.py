"""Keeps the scheduled jobs that have yet to fire in memory, and stores each change to them."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import tzinfo

from cronsim import CronSimError

from ..store.jobs import Job, JobOutcome, JobStore
from ..types.messages import Address, Inbound
from ..utils.clock import Clock
from ..utils.times import format_duration, format_time
from .due_time import next_cron_time

log = logging.getLogger(__name__)


class PendingJobs:
    """The pending jobs of all conversations.

    `on_cancel` is called for each cancelled job, because input from its last firing may be queued.
    """

    def __init__(
        self,
        jobs: Iterable[Job],
        ids: Iterator[int],
        store: JobStore,
        zone: tzinfo,
        clock: Clock,
        on_cancel: Callable[[Job], None],
    ) -> None:
        self.ids = ids
        self.zone = zone
        self.wakeup = asyncio.Event()  # wakes the scheduler when it has had nothing to watch
        self._jobs = {job.id: job for job in jobs}
        self._store = store
        self._clock = clock
        self._on_cancel = on_cancel

    def __iter__(self) -> Iterator[Job]:
        return iter([*self._jobs.values()])

    def of(self, conversation: Address) -> list[Job]:
        """Return a conversation's jobs, the one that is due soonest first."""
        here = (job for job in self if job.conversation == conversation)
        return sorted(here, key=lambda job: job.due_at)

    def is_pending(self, id: int) -> bool:
        return id in self._jobs

    def retries_in(self, conversation: Address) -> list[Job]:
        return [job for job in self if job.retries and job.conversation == conversation]

    def find(self, conversation: Address, number: str) -> Job | None:
        return next((job for job in self.of(conversation) if str(job.id) == number), None)

    def describe_due(self, job: Job) -> str:
        """Say in words when a job is next due, and by which rule it repeats."""
        ahead = format_duration(job.due_at - self._clock.now())
        words = f"{format_time(job.due_at, self.zone)} (in {ahead})"
        return f"{words}, and then by the rule `{job.cron}`" if job.cron else words

    def add(self, job: Job) -> None:
        self._jobs[job.id] = job
        self._store.add(job)
        self.wakeup.set()

    def cancel(self, job: Job) -> None:
        if job.id in self._jobs:
            self.end(self._jobs[job.id], JobOutcome.CANCELLED)
            self._on_cancel(job)

    def make_due(self, job: Job) -> None:
        self._save(replace(job, due_at=min(job.due_at, self._clock.now())))

    def end(self, job: Job, outcome: JobOutcome) -> None:
        del self._jobs[job.id]
        self._store.save(job, outcome)

    def refresh_at_start(self, job: Job) -> None:
        """Update a job that is not due yet, when the bot starts.

        Such a job cannot have fired since a backup, so it no longer counts as restored from one.
        """
        now = self._clock.now()
        if job.due_at > now:
            job = replace(job, restored=False)
            if job.cron:  # the configured time zone may have changed
                self.reschedule(job, max(now, job.counted_at))
            else:
                self._save(job)

    def fire(self, job: Job, inputs: Iterable[Inbound]) -> None:
        """Store the job's input in the inbox, and reschedule or end the job in the same commit."""
        for inbound in inputs:
            self._store.add_input(inbound, restored=job.restored)
        job = replace(job, fired=job.fired + 1, restored=False)
        if job.cron:
            self.reschedule(job, self._clock.now())
        else:
            self.end(job, JobOutcome.FIRED)

    def reschedule(self, job: Job, since: float) -> None:
        """Make a recurring job due at its rule's first time after `since`."""
        try:
            due = next_cron_time(job.cron or "", self.zone, since).timestamp()
        except CronSimError as error:
            log.error("Gave up job %d, with the rule %r: %s.", job.id, job.cron, error)
            self.end(job, JobOutcome.UNREADABLE)
        else:
            self._save(replace(job, due_at=due, counted_at=since))

    def _save(self, job: Job) -> None:
        self._jobs[job.id] = job
        self._store.save(job)
