"""Finds time zones, and formats times and durations for people to read."""

import io
import os
import struct
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

# A zone file with no history (RFC 8536). The POSIX rule on its last line holds for all time.
# zoneinfo reads rules only from such files. tzlocal reads none, and dateutil misreads some.
_EMPTY_ZONE_FILE = struct.pack(">5s15x6l7x", b"TZif2", 0, 0, 0, 0, 1, 1) * 2
_DEFAULT_CHANGES = ",M3.2.0,M11.1.0"  # what the C library assumes for a rule that gives no dates


def named_zone(name: str) -> ZoneInfo:
    """Return the time zone with this name, or raise `ValueError`."""
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(
            f'{name!r} is not a known time zone. Use a name such as "Europe/Berlin" or "UTC"'
        ) from None


def machine_zone() -> tzinfo:
    """Return the machine's zone. `TZ` may hold a name, a file's path or a POSIX rule."""
    name = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    with suppress(ValueError, OSError):
        if not name.startswith("/"):
            return named_zone(name)
        with Path(name).open("rb") as file:
            return ZoneInfo.from_file(file)
    for rule in (name, name + _DEFAULT_CHANGES) if name else ():
        with suppress(ValueError):
            return ZoneInfo.from_file(io.BytesIO(_EMPTY_ZONE_FILE + f"\n{rule}\n".encode()))
    return datetime.now(UTC).astimezone().tzinfo or UTC


def format_time(seconds: float, zone: tzinfo) -> str:
    """Format a time like "Mon 5 May 2031, 09:00 CEST"."""
    moment = datetime.fromtimestamp(seconds, zone)
    return f"{moment:%a} {moment.day} {moment:%b %Y, %H:%M %Z}"


def format_when(seconds: float, now: float, zone: tzinfo, *, name_zone: bool = True) -> str:
    """Format a time like "at 04:09 CEST", or "on Mon 5 May at 04:09 CEST" if it is not today."""
    moment = datetime.fromtimestamp(seconds, zone)
    is_today = moment.date() == datetime.fromtimestamp(now, zone).date()
    day = "" if is_today else f"on {moment:%a} {moment.day} {moment:%b} "
    return f"{day}at {moment:%H:%M}" + (f" {moment:%Z}" if name_zone else "")


def format_duration(seconds: float) -> str:
    """Format a duration like "2 h 5 min"."""
    if (seconds := max(0, round(seconds))) < 60:
        return f"{seconds} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    days, hours = divmod(hours, 24)
    parts = ((days, "d"), (hours, "h"), (0 if days else minutes, "min"))
    return " ".join(f"{number} {unit}" for number, unit in parts if number)


def format_age(seconds: float) -> str:
    """Format an age in its largest unit, like "2 h ago"."""
    return "just now" if seconds < 60 else " ".join([*format_duration(seconds).split()[:2], "ago"])
