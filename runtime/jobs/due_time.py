"""When a job is due, from the `in_s`, `at` or `cron` that the model gave."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, Self

from cronsim import CronSimError

from ..message_tool import BadCall
from ..utils import limits
from ..utils.times import format_time
from .schedules import next_due

WAYS = ("in_s", "at", "cron")

_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
_AT_FORM = "a date and a time, such as 2031-05-05T09:00"


@dataclass(frozen=True, slots=True)
class Timing:
    way: str
    value: str

    def __str__(self) -> str:
        return f"{self.way} {self.value}"

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """Raises `BadCall`."""
        ways = [each for each in WAYS if each in given]
        if len(ways) != 1:
            raise BadCall("job_when")
        way, value = ways[0], given[ways[0]]
        if way == "in_s" and not (type(value) in (int, float) and value > 0):
            raise BadCall("wrong_type", name=way, kind="a number of seconds above 0")
        return cls(way, " ".join(str(value).split()))

    @property
    def cron(self) -> str | None:
        return self.value if self.way == "cron" else None

    def first_due(self, now: float, zone: tzinfo) -> float:
        """Raises `BadCall`."""
        if self.way == "in_s":
            due = now + float(self.value)  # infinite, if it is too large
        elif self.way == "at":
            due = self._at(now, zone)
        else:
            try:
                due = next_due(self.value, zone, now).timestamp()
            except CronSimError as error:
                raise BadCall("job_cron", why=str(error).lower()) from None
        if due > now + limits.JOB_YEARS * 366 * 86_400:
            raise BadCall("job_far", years=limits.JOB_YEARS)
        return due

    def _at(self, now: float, zone: tzinfo) -> float:
        try:
            if not _DATE_AND_TIME.fullmatch(self.value):
                raise ValueError
            moment = datetime.fromisoformat(self.value)
            moment = moment.replace(tzinfo=moment.tzinfo or zone)
            # A time that a clock change repeats has two readings, the earlier one first. Of a
            # time that it skips, the first reading lies after the change, and is the later one.
            readings = [moment.replace(fold=fold).timestamp() for fold in (0, 1)]
        except (ValueError, OverflowError):
            raise BadCall("wrong_type", name="at", kind=_AT_FORM) from None
        for due in readings:
            if due > now:
                return due
        raise BadCall("job_past", now=format_time(now, zone))
