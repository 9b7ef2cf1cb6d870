"""The jobs and the background commands: all that are still to end, then the latest of the rest."""

from pathlib import Path
from typing import TypeVar

from sqlmodel import col, select

from ..connection import open_database
from ..tables import BackgroundRow, JobRow

Row = TypeVar("Row", bound=JobRow | BackgroundRow)


def latest(database: Path, table: type[Row], *, ended: int) -> list[Row]:
    rows = select(table).order_by(col(table.id).desc())
    is_open = col(table.ended_at).is_(None)
    with open_database(database) as db:
        return [*db.exec(rows.where(is_open)), *db.exec(rows.where(~is_open).limit(ended))]
