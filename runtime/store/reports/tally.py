"""What has finished since the last look, at a cost that does not grow with the history."""

import json
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runtime.store.connection import visit
from runtime.store.reports.stats import TIMED_TURNS

Row = dict[str, Any]


@dataclass(frozen=True, slots=True)
class News:
    turns: list[Row]  # that have ended
    sends: list[Row]  # that the outbox is done with
    open_turns: int
    unsent: int
    unanswered: int
    oldest_unanswered_at: str | None


class _Bookmark:
    """The newest row seen in a table, and the older rows that had not finished by then."""

    def __init__(self, db: sqlite3.Connection, table: str, select: str, finished: str) -> None:
        self._select, self._finished = select, finished
        self._newest = db.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0]
        self.open = [r[0] for r in db.execute(f"SELECT id FROM {table} WHERE {finished} IS NULL")]

    def read(self, db: sqlite3.Connection) -> list[Row]:
        query = f"""{self._select} WHERE id > ?
            UNION ALL {self._select} WHERE id IN (SELECT value FROM json_each(?))"""
        return [dict(row) for row in db.execute(query, (self._newest, json.dumps(self.open)))]

    def move_past(self, rows: list[Row]) -> list[Row]:
        """Returns those that have finished."""
        self._newest = max([self._newest, *(row["id"] for row in rows)])
        self.open = [row["id"] for row in rows if not row[self._finished]]
        return [row for row in rows if row[self._finished]]


class Tally:
    """Reports each turn and send once, if it finishes after this was made."""

    def __init__(self, database: Path) -> None:
        self._database = database
        sends = "SELECT id, intent, state, attempts, settled_at FROM deliveries"
        with visit(database) as db:
            self._turns = _Bookmark(db, "turns", TIMED_TURNS, "ended_at")
            self._sends = _Bookmark(db, "deliveries", sends, "settled_at")

    def news(self) -> News:
        with visit(self._database) as db:
            db.row_factory = sqlite3.Row
            turns, sends = self._turns.read(db), self._sends.read(db)
            unanswered, oldest = db.execute(
                "SELECT count(*), min(received_at) FROM inbox WHERE settled_at IS NULL"
            ).fetchone()
        # Only now, so that a read that fails loses nothing.
        turns, sends = self._turns.move_past(turns), self._sends.move_past(sends)
        return News(turns, sends, len(self._turns.open), len(self._sends.open), unanswered, oldest)
