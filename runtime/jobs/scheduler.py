"""Turns each job into input for its conversation, when it is due."""

import logging
from dataclasses import replace

from ..access.roles import AccessControl
from ..channels import ChannelManager
from ..inbox import Inbox
from ..prompting.templates import PromptTemplates
from ..store.jobs import Job, JobOutcome
from ..store.tables import JOB_KEY
from ..types.messages import Inbound, Kind
from ..utils.clock import Clock
from ..utils.times import format_duration, format_time
from .pending import PendingJobs
from .schedules import LOOK_S, RETRY_S

log = logging.getLogger(__name__)

SOURCE = "schedule:job"
LATE_S = 60


class JobScheduler:
    def __init__(
        self,
        jobs: PendingJobs,
        inbox: Inbox,
        channels: ChannelManager,
        roster: AccessControl,
        templates: PromptTemplates,
        clock: Clock,
    ) -> None:
        self._jobs = jobs
        self._inbox = inbox
        self._channels = channels
        self._roster = roster
        self._templates = templates
        self._clock = clock

    async def run(self) -> None:
        """Until cancelled."""
        for job in self._served():
            self._jobs.take_up(job)
        while True:
            self._jobs.added.clear()
            try:
                fired = [self._look_at(job) for job in self._served()]
                if any(fired):
                    await self._inbox.accept([])
            except Exception:
                log.exception("Firing the jobs failed. Trying again in %d s.", RETRY_S)
                await self._clock.wait(RETRY_S)
            await (self._clock.poll_interval(LOOK_S) if self._served() else self._jobs.added.wait())

    def _served(self) -> list[Job]:
        """Return the jobs in the order of their times, which is the order in which they fire."""
        served = (job for job in self._jobs if self._channels.serves(job.conversation))
        return sorted(served, key=lambda job: job.due_at)

    def _look_at(self, job: Job) -> bool:
        """Whether it fired."""
        now, conversation = self._clock.now(), self._inbox.conversations.get(job.conversation)
        removed = job.person and not self._roster.role(job.person)
        if removed or not self._channels.resolve(job.conversation):
            log.warning("Dropped job %d: its person or its chat is no longer allowed.", job.id)
            self._jobs.end(job, JobOutcome.DROPPED)
        elif job.due_at > now:
            self._jobs.mend(job)
        elif job.cron and conversation and conversation.has_pending_job(job.id):
            self._jobs.move_on(job, now)  # a slow check must not pile up behind itself
        else:
            self._jobs.fire(job, self._input(job, now))
            return True
        return False

    def _input(self, job: Job, now: float) -> Inbound:
        meta = {"job": str(job.id), "due": format_time(job.due_at, self._jobs.zone)}
        inbound = Inbound(
            f"{JOB_KEY}{job.id}:{job.fired + 1}",
            job.conversation,
            SOURCE,
            Kind.JOB,
            job.prompt,
            sender=job.sender,
            person=job.person,
            addressed=not job.cron,
            job=job.id,
            origin=job.origin,
        )
        if job.cron:
            meta["cron"] = job.cron
        if now - job.due_at > LATE_S:
            meta["late"] = self._templates("notes.job_late", by=format_duration(now - job.due_at))
        return replace(inbound, meta=meta)
