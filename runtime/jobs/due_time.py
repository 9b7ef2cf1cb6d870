"""Computes when a job or a schedule is due, from a delay, a date and time, or a cron rule."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, Self

from cronsim import CronSim, CronSimError

from ..message_tool import BadCall
from ..utils import limits
from ..utils.times import format_time

_TIMING_ARGUMENTS = ("in_s", "at", "cron")
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
_AT_FORMAT = "a date and a time, such as 2031-05-05T09:00"
_CLOCK_CORRECTION_S = 86_400


@dataclass(frozen=True, slots=True)
class Timing:
    """The argument of the `schedule` tool that says when a job runs: `in_s`, `at` or `cron`."""

    kind: str
    value: str

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Read the timing from the tool's arguments. Raise `BadCall` unless there is just one."""
        kinds = [kind for kind in _TIMING_ARGUMENTS if kind in arguments]
        if len(kinds) != 1:
            raise BadCall("job_when")
        kind, value = kinds[0], arguments[kinds[0]]
        if kind == "in_s" and not (type(value) in (int, float) and value > 0):
            raise BadCall("wrong_type", name=kind, kind="a number of seconds above 0")
        return cls(kind, " ".join(str(value).split()))

    @property
    def cron(self) -> str | None:
        return self.value if self.kind == "cron" else None

    def first_due(self, now: float, zone: tzinfo) -> float:
        """Return the first due time. Raise `BadCall` if it is invalid, past or too far ahead."""
        if self.kind == "in_s":
            due = now + float(self.value)  # a huge number becomes infinity
        elif self.kind == "at":
            due = self._parse_at(now, zone)
        else:
            try:
                due = next_cron_time(self.value, zone, now).timestamp()
            except CronSimError as error:
                raise BadCall("job_cron", why=str(error).lower()) from None
        if due > now + limits.JOB_YEARS * 366 * 86_400:
            raise BadCall("job_far", years=limits.JOB_YEARS)
        return due

    def _parse_at(self, now: float, zone: tzinfo) -> float:
        try:
            if not _DATE_AND_TIME.fullmatch(self.value):
                raise ValueError
            moment = datetime.fromisoformat(self.value)
            moment = moment.replace(tzinfo=moment.tzinfo or zone)
            # If daylight saving repeats this time, fold 0 is the earlier instant. If it skips this
            # time, fold 0 is the later one, just after the change. Either way, fold 0 is preferred.
            candidates = [moment.replace(fold=fold).timestamp() for fold in (0, 1)]
        except (ValueError, OverflowError):
            raise BadCall("wrong_type", name="at", kind=_AT_FORMAT) from None
        for due in candidates:
            if due > now:
                return due
        raise BadCall("job_past", now=format_time(now, zone))


def next_cron_time(cron: str, zone: tzinfo, since: float) -> datetime:
    """Return the first time after `since` that matches a cron rule, or raise `CronSimError`."""
    if len(cron.split()) == 6:  # cronsim would read the first field as seconds
        raise CronSimError("Wrong number of fields")
    try:
        times = CronSim(cron, datetime.fromtimestamp(since, zone))
    except ValueError:  # cronsim calls `int` on digits such as "²"
        raise CronSimError("Bad number") from None
    # In the hour that daylight saving repeats, cronsim's first answer may lie in the past.
    for due in times:
        if due.timestamp() > since:
            return due
    raise CronSimError("No date matches")


def clock_was_corrected(counted_at: float, now: float) -> bool:
    """Return whether the clock has been set back by more than a day since `counted_at`.

    The earlier time is then taken to be wrong, and a cron rule is counted again from `now`. After a
    smaller step back, the rule keeps its due time, so that no time fires twice.
    """
    return now < counted_at - _CLOCK_CORRECTION_S
