"""The scheduler, which puts each job and each configured schedule in the inbox when it is due.

The model adds a job for a person with the `schedule` tool. It runs with that person's rights, and
its times are in the agent's time zone. A schedule is a section of config.toml. It arrives as an
event, and has its own time zone, UTC by default. Either fires only once for all the due times that
passed while the bot was down, or while it waited for a retry (see retries.py).
"""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence

from ..access.roles import AccessControl
from ..channels import ChannelManager
from ..events.intake import submit_with_retry
from ..prompting.templates import PromptTemplates
from ..store.jobs import Job, JobOutcome
from ..store.tables import JOB_KEY
from ..types.channel import Accept
from ..types.messages import Inbound, Kind
from ..utils.clock import Clock
from ..utils.memos import Memos
from ..utils.times import format_duration, format_time
from .due_time import clock_was_corrected
from .pending import PendingJobs
from .retries import Source, paused_sources, repeating_source
from .schedules import Schedule

log = logging.getLogger(__name__)

JOB_SOURCE = "schedule:job"
LATE_AFTER_S = 60  # the model is told when a job fires later than this
RETRY_S = 60
POLL_S = 1.0  # a longer wait would miss a jump of the clock, or a suspend of the machine


class Scheduler:
    """Polls the clock, and fires the jobs and schedules that are due, earliest first."""

    def __init__(
        self,
        jobs: PendingJobs,
        *,
        accept: Accept,
        is_unanswered: Callable[[Job], bool],
        channels: ChannelManager,
        access: AccessControl,
        templates: PromptTemplates,
        memos: Memos,
        clock: Clock,
    ) -> None:
        self._jobs = jobs
        self._accept = accept
        self._is_unanswered = is_unanswered  # whether the job's last firing awaits its last word
        self._channels = channels
        self._access = access
        self._templates = templates
        self._memos = memos
        self._clock = clock
        self._schedules: Sequence[Schedule] = ()
        self._submitting: dict[Schedule, asyncio.Task[None]] = {}

    def set_schedules(self, schedules: Sequence[Schedule]) -> None:
        """Replace the configured schedules, at the start or after a reload."""
        for task in self._submitting.values():
            task.cancel()
        self._schedules, self._submitting = schedules, {}
        for schedule in schedules:
            schedule.load(self._memos, self._clock.now())
        self._jobs.wakeup.set()

    async def run(self) -> None:
        """Fire jobs and schedules until cancelled."""
        for job in self._served_jobs():
            self._jobs.refresh_at_start(job)
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._jobs.wakeup.clear()
                try:
                    paused = paused_sources(self._jobs)
                    self._fire_schedules(tasks, paused)
                    fired = [self._fire_job_if_due(job, paused) for job in self._served_jobs()]
                    if any(fired):
                        await self._accept([])  # routes the input that the jobs have stored
                except Exception:
                    log.exception("Firing the jobs failed. Trying again in %d s.", RETRY_S)
                    await self._clock.wait(RETRY_S)
                if self._schedules or any(map(self._is_served, self._jobs)):
                    await self._clock.sleep_between_polls(POLL_S)
                else:
                    await self._jobs.wakeup.wait()

    # Jobs

    def _served_jobs(self) -> list[Job]:
        """Return the jobs of the channels that the bot serves, in the order in which they fire."""
        return sorted(filter(self._is_served, self._jobs), key=lambda job: job.due_at)

    def _is_served(self, job: Job) -> bool:
        return self._channels.serves(job.conversation)

    def _is_allowed(self, job: Job, now: float) -> bool:
        # Visitors may have thousands of jobs, so their chats are checked only when one is due.
        if job.due_at > now and self._access.is_visitor(job.person):
            return True
        person_removed = job.person and not self._access.role(job.person)
        return not person_removed and bool(self._channels.resolve(job.conversation))

    def _has_lost_its_source(self, job: Job) -> bool:
        """Return whether the job retries a repeating job or a schedule that no longer exists."""
        if not (job.retries and (source := repeating_source(job.retries[0]))):
            return False
        if isinstance(source, int):
            return not self._jobs.is_pending(source)
        return all(schedule.source != source for schedule in self._schedules)

    def _fire_job_if_due(self, job: Job, paused: Collection[Source]) -> bool:
        """Fire, postpone or drop a job as needed, and return whether it fired."""
        now = self._clock.now()
        if not self._is_allowed(job, now):
            log.warning("Dropped job %d: its person or its chat is no longer allowed.", job.id)
            self._jobs.end(job, JobOutcome.DROPPED)
        elif self._has_lost_its_source(job):
            self._jobs.end(job, JobOutcome.CANCELLED)
        elif job.due_at > now:
            if job.cron and clock_was_corrected(job.counted_at, now):
                self._jobs.reschedule(job, now)
        elif job.cron and (job.id in paused or self._is_unanswered(job)):
            self._jobs.reschedule(job, now)  # the firings of a slow job must not pile up
        else:
            self._jobs.fire(job, job.retries or [self._job_input(job, now)])
            return True
        return False

    def _job_input(self, job: Job, now: float) -> Inbound:
        meta = {"job": str(job.id), "due": format_time(job.due_at, self._jobs.zone)}
        if job.cron:
            meta["cron"] = job.cron
        if now - job.due_at > LATE_AFTER_S:
            meta["late"] = self._templates("notes.job_late", by=format_duration(now - job.due_at))
        return Inbound(
            f"{JOB_KEY}{job.id}:{job.fired + 1}",
            job.conversation,
            JOB_SOURCE,
            Kind.JOB,
            job.prompt,
            sender=job.sender,
            person=job.person,
            addressed=not job.cron,
            meta=meta,
            job=job.id,
            origin=job.origin,
            plain=job.plain,
        )

    # Configured schedules

    def _fire_schedules(self, tasks: asyncio.TaskGroup, paused: Collection[Source]) -> None:
        """Submit each due schedule in its own task, so that a full inbox delays nothing else."""
        now = self._clock.now()
        for schedule in sorted(self._schedules, key=lambda schedule: schedule.due.timestamp()):
            if schedule in self._submitting:
                continue
            if schedule.due.timestamp() <= now and schedule.source in paused:
                schedule.reschedule(self._memos, now)
            elif schedule.due.timestamp() <= now:
                self._submitting[schedule] = tasks.create_task(self._submit(schedule, now))
            elif clock_was_corrected(schedule.counted_at, now):
                schedule.reschedule(self._memos, now)

    async def _submit(self, schedule: Schedule, now: float) -> None:
        try:
            # After a crash between these two steps, the inbox drops the same event as a duplicate.
            await submit_with_retry(self._accept, [schedule.due_event()], self._clock)
            schedule.reschedule(self._memos, now)
        except Exception:
            log.exception("Schedule %s failed. Trying again in %d s.", schedule.name, RETRY_S)
            await self._clock.wait(RETRY_S)
        del self._submitting[schedule]
