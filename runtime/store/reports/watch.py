"""Reads rows as plain values, cheaply enough that a test can wait on them."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from runtime.store.connection import visit

_JSON = {"data", "details", "parts", "message_ids", "answers", "grants", "switches", "digests"}


class Row(SimpleNamespace):
    """Its columns are its attributes, with JSON decoded."""


@dataclass(frozen=True)
class Turn:
    """A row of `turns` as it was when read, with the rows that belong to it."""

    id: int
    conversation: str
    outcome: str | None
    released_by: str | None
    error: str | None
    model_requests: int
    reminders: int
    recoveries: int
    omitted_finals: int
    delivery: str = field(repr=False)
    model: str | None = field(repr=False)
    input_tokens: int = field(repr=False)
    cached_input_tokens: int = field(repr=False)
    output_tokens: int = field(repr=False)
    started_at: str = field(repr=False)
    first_word_at: str | None = field(repr=False)
    final_at: str | None = field(repr=False)
    ended_at: str | None = field(repr=False)
    agent: str | None = field(repr=False)
    workspace: str | None = field(repr=False)
    inputs: list[Row] = field(repr=False)
    deliveries: list[Row] = field(repr=False)
    events: list[Row] = field(repr=False)

    def moments(self, kind: str) -> list[dict[str, Any]]:
        """The data of each timeline event of this kind."""
        return [event.data for event in self.events if event.kind == kind]

    @property
    def attempts(self) -> list[str]:
        """How each call to the channel ended."""
        return [attempt["result"] for attempt in self.moments("send.attempt")]


class Watch:
    def __init__(self, path: Path) -> None:
        self._path = path

    def rows(self, query: str, values: Sequence[Any] = ()) -> list[Row]:
        with visit(self._path) as db:
            return _rows(db, query, values)

    def turns(self, only: int | None = None) -> list[Turn]:
        with visit(self._path) as db:

            def of(table: str, turn: int) -> list[Row]:
                return _rows(db, f"SELECT * FROM {table} WHERE turn_id = ? ORDER BY id", [turn])

            return [
                Turn(
                    **vars(row),
                    inputs=of("inbox", row.id),
                    deliveries=of("deliveries", row.id),
                    events=of("turn_events", row.id),
                )
                for row in _rows(db, "SELECT * FROM turns WHERE id = coalesce(?, id)", [only])
            ]

    def input(self, key: str) -> Row | None:
        """The newest input whose key matches this glob. `done` says that it has its last word."""
        query = """
            SELECT turn_id, settled_at IS NOT NULL
                AND NOT EXISTS (SELECT 1 FROM turns WHERE id = i.turn_id AND ended_at IS NULL)
                AND NOT EXISTS (
                    SELECT 1 FROM deliveries d
                    WHERE d.settled_at IS NULL AND (d.turn_id = i.turn_id OR d.id = i.reply_id)
                ) AS done
            FROM inbox i WHERE key GLOB ? AND kind != 'press' ORDER BY id DESC LIMIT 1"""
        return next(iter(self.rows(query, [key])), None)


def _rows(db: sqlite3.Connection, query: str, values: Sequence[Any]) -> list[Row]:
    cursor = db.execute(query, values)
    names = [column[0] for column in cursor.description]
    pairs = (zip(names, row, strict=True) for row in cursor)
    return [Row(**{k: json.loads(v) if k in _JSON and v else v for k, v in row}) for row in pairs]
