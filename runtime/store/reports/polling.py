"""Reads turns and other rows as plain values for the test kit, cheaply enough to be polled."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sqlalchemy import JSON, Result, bindparam, exists, or_
from sqlmodel import Session, col, select

from ...types.messages import Kind
from ..connection import open_database
from ..query_helpers import UNSENT
from ..tables import Base, DeliveryRow, InboxRow, TurnEventRow, TurnRow

_COLUMNS = (column for table in Base.metadata.tables.values() for column in table.columns)
_JSON = {column.name for column in _COLUMNS if isinstance(column.type, JSON)}

_ITS_SEND = or_(
    col(DeliveryRow.turn_id) == InboxRow.turn_id, col(DeliveryRow.id) == InboxRow.reply_id
)
_DONE = (
    col(InboxRow.settled_at).is_not(None)
    & ~exists().where(col(TurnRow.id) == InboxRow.turn_id, col(TurnRow.ended_at).is_(None))
    & ~exists().where(_ITS_SEND, UNSENT)
)
_NEWEST_INPUT = (
    select(InboxRow.turn_id, _DONE.label("done"))
    .where(col(InboxRow.key).op("GLOB")(bindparam("key")), InboxRow.kind != Kind.PRESS)
    .order_by(col(InboxRow.id).desc())
    .limit(1)
)


class Row(SimpleNamespace):
    """A database row whose columns are attributes, with JSON decoded."""


@dataclass(frozen=True)
class Turn:
    """A snapshot of one turn, with its inputs, deliveries and timeline events."""

    id: int
    conversation: str
    outcome: str | None
    released_by: str | None
    error: str | None
    model_requests: int
    reminders: int
    recoveries: int
    tries: int = field(repr=False)
    restarts: int = field(repr=False)
    origin: dict[str, Any] | None = field(repr=False)
    resets_at: str | None = field(repr=False)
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
    worker: str | None = field(repr=False)
    first_turn: int | None = field(repr=False)
    inputs: list[Row] = field(repr=False)
    deliveries: list[Row] = field(repr=False)
    events: list[Row] = field(repr=False)

    def moments(self, kind: str) -> list[dict[str, Any]]:
        """Return the data of each timeline event of this kind."""
        return [event.data for event in self.events if event.kind == kind]

    @property
    def attempts(self) -> list[str]:
        """The result of each attempt to send something to the channel."""
        return [attempt["result"] for attempt in self.moments("send.attempt")]


class DatabaseReader:
    """Reads the database of a bot under test."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def rows(self, query: str, values: Sequence[Any] = ()) -> list[Row]:
        """Run a test's own SQL query, and return its rows."""
        with open_database(self._path) as db:
            rows = db.connection().exec_driver_sql(query, tuple(values)).mappings().all()
        return [
            Row(**{k: json.loads(v) if k in _JSON and v else v for k, v in row.items()})
            for row in rows
        ]

    def turns(self, only: int | None = None) -> list[Turn]:
        query = select(TurnRow) if only is None else select(TurnRow).filter_by(id=only)
        with open_database(self._path) as db:
            inputs, deliveries, events = (
                _by_turn(db, model, only) for model in (InboxRow, DeliveryRow, TurnEventRow)
            )
            return [
                Turn(
                    **vars(row),
                    inputs=inputs.get(row.id, []),
                    deliveries=deliveries.get(row.id, []),
                    events=events.get(row.id, []),
                )
                for row in _plain(db.connection().execute(query))
            ]

    def input(self, key: str) -> Row | None:
        """Return the newest input whose key matches this glob. It is `done` after its last word."""
        with open_database(self._path) as db:
            return next(iter(_plain(db.connection().execute(_NEWEST_INPUT, {"key": key}))), None)


def _by_turn(
    db: Session, model: type[InboxRow | DeliveryRow | TurnEventRow], only: int | None
) -> dict[int, list[Row]]:
    query = select(model) if only is None else select(model).filter_by(turn_id=only)
    found: dict[int, list[Row]] = {}
    for row in _plain(db.connection().execute(query.order_by(col(model.id)))):
        found.setdefault(row.turn_id, []).append(row)
    return found


def _plain(result: "Result[*tuple[Any, ...]]") -> list[Row]:
    return [Row(**row) for row in result.mappings()]
