"""When a job is due, around clock changes too, and how that is put in words."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from lastword.runtime.config import AgentOptions
from lastword.runtime.jobs.due_time import Timing
from lastword.runtime.message_tool import BadCall
from lastword.runtime.utils.times import format_time

BERLIN = ZoneInfo("Europe/Berlin")  # in 2031, 02:00 to 03:00 is skipped on 30 March, and
SPRING, AUTUMN = "2031-03-30T00:00+01:00", "2031-10-26T00:00+02:00"  # repeated on 26 October


def due(now, **given):
    first = Timing.from_arguments(given).first_due(datetime.fromisoformat(now).timestamp(), BERLIN)
    return format_time(first, BERLIN)


@pytest.mark.parametrize(
    ("now", "given", "words"),
    [
        (SPRING, {"at": "2031-03-30 02:30"}, "Sun 30 Mar 2031, 03:30 CEST"),
        (SPRING, {"cron": "30 2 * * *"}, "Sun 30 Mar 2031, 03:00 CEST"),
        (SPRING, {"in_s": 3 * 3600}, "Sun 30 Mar 2031, 04:00 CEST"),
        (SPRING, {"at": "2031-04-01T09:00Z"}, "Tue 1 Apr 2031, 11:00 CEST"),
        (AUTUMN, {"at": "2031-10-26T02:30"}, "Sun 26 Oct 2031, 02:30 CEST"),
        ("2031-10-26T02:45+02:00", {"at": "2031-10-26T02:30"}, "Sun 26 Oct 2031, 02:30 CET"),
        ("2031-10-26T02:45+02:00", {"cron": "30 2 * * *"}, "Mon 27 Oct 2031, 02:30 CET"),
    ],
)
def test_a_clock_change_neither_loses_nor_doubles_a_time(now, given, words):
    assert due(now, **given) == words


@pytest.mark.parametrize(
    ("given", "refusal"),
    [
        ({}, "job_when"),
        ({"in_s": 5, "cron": "* * * * *"}, "job_when"),
        *(({"in_s": bad}, "wrong_type") for bad in (0, -5, True, "soon", float("nan"))),
        *(({"in_s": bad}, "job_far") for bad in (1e12, 10**400, float("inf"))),
        *(({"at": bad}, "wrong_type") for bad in ("09:00", "2031-05-05", "2031-02-30T09:00", 7)),
        ({"at": "2031-03-29T23:59"}, "job_past"),
        ({"at": "9999-12-31T23:59"}, "job_far"),
        *(({"cron": bad}, "job_cron") for bad in ("daily", "* * * * * *", "0 0 30 2 *", 5)),
        *(({"cron": bad}, "job_cron") for bad in ("² * * * *", "9" * 5000 + " * * * *")),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_invalid_time_is_refused(given, refusal):
    with pytest.raises(BadCall) as bad:
        due(SPRING, **given)
    assert bad.value.key == refusal


def test_the_zone_is_the_machines_unless_it_is_set(monkeypatch):
    monkeypatch.setenv("TZ", ":Asia/Tokyo")
    assert format_time(0, AgentOptions(name="any").zone) == "Thu 1 Jan 1970, 09:00 JST"
    assert AgentOptions(name="any", timezone="Europe/Berlin").zone == BERLIN
    with pytest.raises(ValueError, match="'Berlin' is not a known time zone"):
        AgentOptions(name="any", timezone="Berlin")


@pytest.mark.parametrize(
    ("rule", "at", "utc"),
    [
        ("EST5EDT,M3.2.0,M11.1.0", "2031-07-01T09:00", "13:00"),
        ("EST5EDT,M3.2.0,M11.1.0", "2031-12-01T09:00", "14:00"),
        ("EST5EDT,M3.2.0,M11.1.0", "2031-03-09T02:30", "07:30"),  # a time that is skipped
        ("CET-1CEST", "2031-07-01T09:00", "07:00"),
        ("IST-1GMT0,M10.5.0,M3.5.0/1", "2031-07-01T09:00", "08:00"),
        ("<-04>4<-03>,M9.1.6/24,M4.1.6/24", "2031-12-01T09:00", "12:00"),
        ("UTC+3", "2031-07-01T09:00", "12:00"),
    ],
)
def test_the_machines_zone_may_be_a_posix_rule(monkeypatch, rule, at, utc):
    monkeypatch.setenv("TZ", rule)
    now = datetime.fromisoformat("2031-01-01T00:00Z").timestamp()
    first = Timing.from_arguments({"at": at}).first_due(now, AgentOptions(name="any").zone)
    assert format_time(first, ZoneInfo("UTC")).endswith(f"{utc} UTC")
