"""Parses the inspection page's requests: the list's filters, a period and a time zone."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta, timezone, tzinfo
from urllib.parse import unquote

from aiohttp import web

from ..runtime.store.reports.history import OUTCOMES, Filter, History
from ..runtime.utils.times import machine_zone, named_zone

DAY_S = 86_400
TYPED = ("search", "conversation", "outcome", "person", "days", "day")  # the form has these
LINKED = ("channel", "agent", "job")  # the filters that only links set
_LAST_ID = 10**18


def zone_of(request: web.Request) -> tzinfo:
    """Return the reader's time zone from the cookie that the page's script sets.

    The cookie also holds the UTC offset, which is used if this machine does not know the name.
    """
    name, _, minutes = unquote(request.cookies.get("zone", "")).partition(" ")
    with suppress(ValueError):
        return named_zone(name)
    with suppress(ValueError, OverflowError):
        return timezone(timedelta(minutes=int(minutes)))
    return machine_zone()


def form_of(request: web.Request) -> dict[str, str]:
    """Return the text of each filter in the request."""
    return {name: request.query.get(name, "").strip() for name in (*TYPED, *LINKED)}


def days_of(request: web.Request) -> int | None:
    return _number(request, "days", maximum=366)


def start_of(days: int) -> float:
    """Return the time that many days before now, as `lastword stats --since` counts it."""
    return time.time() - days * DAY_S


def filter_of(request: web.Request, history: History) -> Filter:
    """Return the filter that the request asks for, or raise `HTTPBadRequest`."""
    form = form_of(request)
    if form["outcome"] not in ("", *OUTCOMES):
        raise web.HTTPBadRequest(text=f"An outcome is one of {', '.join(OUTCOMES)}.")
    days, where = days_of(request), form["conversation"]
    is_address = bool(where) and history.has_conversation(where)
    wanted = Filter(
        conversation=where if is_address else None,
        place=None if is_address else where,
        outcome=form["outcome"],
        since=start_of(days) if days else None,
        search=form["search"],
        channel=form["channel"],
        agent=form["agent"],
        person=form["person"],
        job=_number(request, "job", maximum=_LAST_ID),
    )
    if not form["day"]:
        return wanted
    day, zone = _day(form["day"]), zone_of(request)
    since, until = _midnight(day, zone), _midnight(day + timedelta(1), zone)
    return replace(wanted, since=max(since, wanted.since or 0), until=until)


def place_of(request: web.Request) -> tuple[int | None, int | None]:
    """Return the ids of the turn and the input below which an older page of the list starts."""
    return _number(request, "below", _LAST_ID), _number(request, "below_input", _LAST_ID)


def jobs_place_of(request: web.Request) -> tuple[int, int | None]:
    """Return the number of the jobs' page, and the job that a link points to."""
    return _number(request, "page", maximum=1_000_000) or 1, _number(request, "job", _LAST_ID)


def _number(request: web.Request, name: str, maximum: int) -> int | None:
    if not (text := request.query.get(name)):
        return None
    if not (re.fullmatch(r"[0-9]{1,19}", text) and 1 <= int(text) <= maximum):
        raise web.HTTPBadRequest(text=f"“{name}” is a whole number from 1 to {maximum:,}.")
    return int(text)


def _day(text: str) -> date:
    with suppress(ValueError):
        if 1970 <= (day := date.fromisoformat(text)).year < 9999:
            return day
    raise web.HTTPBadRequest(text="A day is written like 2026-03-01, and is after 1969.")


def _midnight(day: date, zone: tzinfo) -> float:
    return datetime(day.year, day.month, day.day, tzinfo=zone).timestamp()
