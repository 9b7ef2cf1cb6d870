"""Sends each schedule's prompt once per due time, and once for all that downtime made it miss."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from datetime import datetime, tzinfo

from cronsim import CronSim, CronSimError

from ..config import ScheduleOptions
from ..events import event
from ..events.retry import submit_with_retry
from ..types.channel import Accept
from ..types.messages import Address
from ..utils.clock import Clock
from ..utils.errors import LastwordError
from ..utils.memos import Memos
from ..utils.times import named_zone

log = logging.getLogger(__name__)

RETRY_S = 60
LOOK_S = 1.0  # the wall clock can jump, or the machine sleep, under a longer wait
REWIND_S = 86_400  # a clock set back by more than this was wrong before, and is right now


class Schedules:
    def __init__(
        self,
        options: Mapping[str, ScheduleOptions],
        default_target: Callable[[], Address | None],
        accept: Accept,
        memos: Memos,
        clock: Clock,
    ) -> None:
        self._accept = accept
        self._memos = memos
        self._clock = clock
        self._schedules = [
            Schedule(name, each, default_target, clock.now()) for name, each in options.items()
        ]

    async def run(self) -> None:
        """Until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for schedule in sorted(self._schedules, key=self._first_due):
                tasks.create_task(self._keep_following(schedule))
            await asyncio.Future()

    def _first_due(self, schedule: "Schedule") -> float:
        """Return a time by which those that downtime made overdue are put in order."""
        try:
            return schedule.after(self._memos.get(schedule.key)["since"]).timestamp()
        except Exception:  # it has never run, or `_follow` will log what is wrong
            return math.inf

    async def _keep_following(self, schedule: "Schedule") -> None:
        while True:
            try:
                await self._follow(schedule)
            except Exception:
                log.exception("Schedule %s failed. Trying again in %d s.", schedule.name, RETRY_S)
            await self._clock.wait(RETRY_S)

    async def _follow(self, schedule: "Schedule") -> None:
        memo = self._memos.get(schedule.key)
        if memo and memo["rule"] == schedule.rule:
            since = memo["since"]
        else:
            since = self._note(schedule, self._clock.now())
        while True:
            due = schedule.after(since)
            while since - REWIND_S < (now := self._clock.now()) < due.timestamp():
                await self._clock.poll_interval(min(LOOK_S, due.timestamp() - now))
            if now >= due.timestamp():
                # After a crash between these two steps the due time is the same: a repeat.
                fired = event.scheduled(
                    schedule.name, schedule.target(), schedule.prompt, due.isoformat()
                )
                await submit_with_retry(self._accept, [fired], self._clock)
            since = self._note(schedule, now)

    def _note(self, schedule: "Schedule", since: float) -> float:
        self._memos.set(schedule.key, {"rule": schedule.rule, "since": since})
        return since


class Schedule:
    def __init__(
        self,
        name: str,
        options: ScheduleOptions,
        default_target: Callable[[], Address | None],
        now: float,
    ) -> None:
        self.name = name
        self.key = f"schedule:{name}"
        self.rule = f"{options.cron} {options.timezone}"
        self.prompt = options.prompt
        self._cron = options.cron
        try:
            self._zone = named_zone(options.timezone)
        except ValueError as error:
            raise LastwordError(f"schedules.{name}.timezone: {error}.") from None
        try:
            self.after(now)
        except CronSimError as error:
            raise LastwordError(
                f"schedules.{name}.cron: {options.cron!r}: {str(error).lower()}. "
                'Give minute, hour, day, month and weekday, as in "0 9 * * MON-FRI".'
            ) from None
        if not (target := options.target or default_target()):
            raise LastwordError(
                f"schedules.{name} has nowhere to send its prompt. "
                "Set its target, or allow a person to chat with the bot."
            )
        self.target: Callable[[], Address] = lambda: options.target or default_target() or target

    def after(self, since: float) -> datetime:
        return next_due(self._cron, self._zone, since)


def next_due(cron: str, zone: tzinfo, since: float) -> datetime:
    """Raises `CronSimError`."""
    if len(cron.split()) == 6:  # cronsim would read the first as seconds
        raise CronSimError("Wrong number of fields")
    try:
        times = CronSim(cron, datetime.fromtimestamp(since, zone))
    except ValueError:  # from `int`, for such as "²"
        raise CronSimError("Bad number") from None
    # In the hour that a clock change repeats, cronsim's first answer may lie in the past.
    for due in times:
        if due.timestamp() > since:
            return due
    raise CronSimError("No date matches")
