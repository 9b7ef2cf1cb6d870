"""Reads the turns and deliveries that have finished since the last read, for the metrics.

The cost of a read does not grow with the history.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Select, func
from sqlmodel import Session, col, select

from ..connection import open_database
from ..query_helpers import UNANSWERED, among
from ..tables import DeliveryRow, InboxRow
from .stats import TIMED_TURNS

Row = dict[str, Any]

_SENDS = select(DeliveryRow.id, DeliveryRow.intent, DeliveryRow.state).add_columns(
    col(DeliveryRow.attempts), col(DeliveryRow.settled_at)
)
_WAITING = select(func.count(), func.min(InboxRow.received_at)).where(UNANSWERED)


@dataclass(frozen=True, slots=True)
class Activity:
    """What has finished since the last read, and how much is still in flight."""

    turns: list[Row]  # that have ended
    sends: list[Row]  # that have settled
    open_turns: int
    unsent: int
    unanswered: int
    oldest_unanswered_at: str | None


class _Bookmark:
    """A position in a table: the newest row seen, and the older rows that were unfinished."""

    def __init__(self, db: Session, query: "Select[*tuple[Any, ...]]", finished: str) -> None:
        self._query, self._finished = query, finished
        self._id = query.selected_columns.id
        self._newest: int = db.exec(select(func.max(self._id))).one() or 0
        self.open = [*db.exec(select(self._id).where(query.selected_columns[finished].is_(None)))]

    def read(self, db: Session) -> list[Row]:
        new = self._query.where(self._id > self._newest)
        query = new.union_all(self._query.where(among(self._id, self.open)))
        return [dict(row) for row in db.connection().execute(query).mappings()]

    def move_past(self, rows: list[Row]) -> list[Row]:
        """Advance past these rows, and return those that have finished."""
        self._newest = max([self._newest, *(row["id"] for row in rows)])
        self.open = [row["id"] for row in rows if not row[self._finished]]
        return [row for row in rows if row[self._finished]]


class ActivityReader:
    """Reports each turn and delivery exactly once, if it finishes after the reader was created."""

    def __init__(self, database: Path) -> None:
        self._database = database
        with open_database(database) as db:
            self._turns = _Bookmark(db, TIMED_TURNS, "ended_at")
            self._sends = _Bookmark(db, _SENDS, "settled_at")

    def poll(self) -> Activity:
        with open_database(self._database) as db:
            turns, sends = self._turns.read(db), self._sends.read(db)
            unanswered, oldest = db.exec(_WAITING).one()
        # The bookmarks move only after every query has succeeded, so a failed read loses nothing.
        turns, sends = self._turns.move_past(turns), self._sends.move_past(sends)
        return Activity(
            turns, sends, len(self._turns.open), len(self._sends.open), unanswered, oldest
        )
