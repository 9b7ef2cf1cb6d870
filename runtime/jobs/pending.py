"""The jobs that are still to fire. Each change is committed."""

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
from .schedules import REWIND_S, next_due

log = logging.getLogger(__name__)


class PendingJobs:
    """`cancelled` is told of each job that is cancelled, since its input may be waiting."""

    def __init__(
        self,
        found: Iterable[Job],
        ids: Iterator[int],
        store: JobStore,
        zone: tzinfo,
        clock: Clock,
        cancelled: Callable[[Job], None],
    ) -> None:
        self.ids = ids
        self.zone = zone
        self.added = asyncio.Event()
        self._jobs = {job.id: job for job in found}
        self._store = store
        self._clock = clock
        self._cancelled = cancelled

    def __iter__(self) -> Iterator[Job]:
        return iter([*self._jobs.values()])

    def of(self, conversation: Address) -> list[Job]:
        """The soonest first."""
        here = (job for job in self if job.conversation == conversation)
        return sorted(here, key=lambda job: job.due_at)

    def find(self, conversation: Address, number: str) -> Job | None:
        return next((job for job in self.of(conversation) if str(job.id) == number), None)

    def describe_due(self, job: Job) -> str:
        ahead = format_duration(job.due_at - self._clock.now())
        words = f"{format_time(job.due_at, self.zone)} (in {ahead})"
        return f"{words}, and then by the rule `{job.cron}`" if job.cron else words

    def add(self, job: Job) -> None:
        self._jobs[job.id] = job
        self._store.add(job)
        self.added.set()

    def cancel(self, job: Job) -> None:
        if job.id in self._jobs:
            self.end(self._jobs[job.id], JobOutcome.CANCELLED)
            self._cancelled(job)

    def end(self, job: Job, ending: JobOutcome) -> None:
        del self._jobs[job.id]
        self._store.save(job, ending)

    def take_up(self, job: Job) -> None:
        """At the start. What is not due yet cannot have fired since a backup."""
        now = self._clock.now()
        if job.due_at > now:
            job = replace(job, restored=False)
            if job.cron:  # the time zone may be another one
                self.move_on(job, max(now, job.counted_at))
            else:
                self._save(job)

    def mend(self, job: Job) -> None:
        """A rule does not wait for a time that only a wrong clock had reached."""
        if job.cron and (now := self._clock.now()) < job.counted_at - REWIND_S:
            self.move_on(job, now)

    def fire(self, job: Job, inbound: Inbound) -> None:
        self._store.add_input(inbound, restored=job.restored)
        job = replace(job, fired=job.fired + 1, restored=False)
        if job.cron:
            self.move_on(job, self._clock.now())
        else:
            self.end(job, JobOutcome.FIRED)

    def move_on(self, job: Job, since: float) -> None:
        try:
            due = next_due(job.cron or "", self.zone, since).timestamp()
        except CronSimError as error:
            log.error("Gave up job %d, with the rule %r: %s.", job.id, job.cron, error)
            self.end(job, JobOutcome.UNREADABLE)
        else:
            self._save(replace(job, due_at=due, counted_at=since))

    def _save(self, job: Job) -> None:
        self._jobs[job.id] = job
        self._store.save(job)
