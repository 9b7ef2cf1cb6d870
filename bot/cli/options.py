"""Options that several commands take."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}

Database = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Another database, such as a backup.")
]


def parse_time(text: str) -> float:
    if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
        return max(0, time.time() - float(age[1]) * UNITS[age[2]])
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip())
        if 1970 <= moment.year < 9999:
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    raise typer.BadParameter(
        f"{text!r} is neither an age (30m, 12h, 7d) nor a UTC time (2026-03-01, 2026-03-01T14:30)"
    )


def database_path(given: Path | None) -> Path:
    from ..runtime.utils.home import Home

    return given or Home.from_environment().database
