"""Stores the model's scheduled jobs and its background commands."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, bindparam
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import Session, col, select, update

from ..types.messages import Address, Inbound, Origin
from ..utils.clock import Clock, from_timestamp, to_timestamp
from ..utils.secrets import scrub_json
from . import inbox
from .query_helpers import IS_RETRY, among
from .tables import BackgroundRow, InboxRow, JobRow
from .writer import Writer

log = logging.getLogger(__name__)


class JobOutcome(StrEnum):
    """How a job or a background command ended."""

    FIRED = "fired"
    CANCELLED = "cancelled"
    DROPPED = "dropped"
    UNREADABLE = "unreadable"
    # Of background commands:
    FINISHED = "finished"
    LOST = "lost"
    CLOSED = "closed"


@dataclass(frozen=True, slots=True)
class Job:
    """A prompt that the model has scheduled, or a retry. `JobRow` describes the fields."""

    id: int
    conversation: Address
    turn_id: int
    person: str | None
    sender: str | None
    workspace: str
    prompt: str
    rule: str
    cron: str | None
    chain: int
    created_at: float
    due_at: float
    counted_at: float
    fired: int = 0
    restored: bool = False
    origin: Origin | None = None
    plain: bool = False
    retries: tuple[Inbound, ...] = ()


@dataclass(frozen=True, slots=True)
class BackgroundCommand:
    """A command that runs on after its turn. `BackgroundRow` describes the fields."""

    id: int
    conversation: Address
    turn_id: int | None
    person: str | None
    sender: str | None
    agent: str
    step: str
    command: str
    created_at: float
    restored: bool = False
    origin: Origin | None = None


T = TypeVar("T", Job, BackgroundCommand)

_ROWS: dict[type, Any] = {Job: JobRow, BackgroundCommand: BackgroundRow}
# Building a validator takes milliseconds, so each is built once, when it is first needed.
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
_ADD = {kind: insert(row) for kind, row in _ROWS.items()}
_SET = {kind: update(row).where(row.id == bindparam("row")) for kind, row in _ROWS.items()}


class JobStore:
    """Writes jobs and background commands.

    Writes from one step of the event loop share a commit, so a job's input and its next due time
    are saved together or not at all.
    """

    def __init__(self, writer: Writer, clock: Clock) -> None:
        self._writer = writer
        self._clock = clock

    def add(self, record: T) -> None:
        self._writer.write(_ADD[type(record)], **_columns(record))
        self._writer.flush_soon()

    def save(self, record: T, ending: JobOutcome | None = None) -> None:
        """Save a job or a background command. With an `ending`, also mark it as ended."""
        end = {"outcome": ending, "ended_at": to_timestamp(self._clock.now())} if ending else {}
        self._writer.write(_SET[type(record)], row=record.id, **_columns(record), **end)
        self._writer.flush_soon()

    def add_input(self, inbound: Inbound, *, restored: bool) -> None:
        """Add the input that a job or command causes. The next `Store.accept` returns it."""
        more = {"received_at": to_timestamp(self._clock.now()), "restored": restored}
        self._writer.write(inbox.ADD, **inbox.columns(inbound), **more)

    async def with_ids(self, ids: Collection[int]) -> list[Job]:
        return await self._select(among(JobRow.id, ids))

    async def added_for(self, turn: int, inputs: Iterable[Inbound]) -> list[Job]:
        """Return the uncancelled jobs that this turn or an earlier try of its input has added."""
        keys = [key for inbound in inputs for key in inbox.earlier_keys(inbound)]
        earlier_turns = select(InboxRow.turn_id).where(col(InboxRow.key).in_(keys))
        added = (col(JobRow.turn_id) == turn) | col(JobRow.turn_id).in_(earlier_turns)
        is_cancelled = col(JobRow.outcome).is_not_distinct_from(JobOutcome.CANCELLED)
        return await self._select(added & ~is_cancelled & ~IS_RETRY)

    async def _select(self, condition: ColumnElement[bool]) -> list[Job]:
        rows = await self._writer.call(lambda db: db.exec(select(JobRow).where(condition)).all())
        return [job for row in rows if (job := _read(Job, row))]


def unended(db: Session, kind: type[T], now: str) -> Iterator[T]:
    """Yield the jobs or commands that have not ended, and close any whose row is damaged."""
    table = _ROWS[kind]
    for row in db.exec(select(table).where(table.ended_at.is_(None)).order_by(table.id)).all():
        if record := _read(kind, row):
            yield record
        else:
            log.error("Gave up row %d of %s: %s.", row.id, table.__tablename__, inbox.UNREADABLE)
            end = update(table).values(outcome=JobOutcome.UNREADABLE, ended_at=now)
            db.exec(end.where(table.id == row.id))


def _columns(record: T) -> dict[str, Any]:
    row = scrub_json(asdict(record))
    row["conversation"] = str(record.conversation)
    return {
        name: to_timestamp(value) if name.endswith("_at") else value for name, value in row.items()
    }


def _read(kind: type[T], row: Any) -> T | None:
    values = {name: getattr(row, name) for name in kind.__dataclass_fields__}
    try:
        values |= {
            name: from_timestamp(value) for name, value in values.items() if name.endswith("_at")
        }
        values["conversation"] = Address.parse(row.conversation)
        record: T = _adapter(kind).validate_python(values)
        return record
    except (ValueError, TypeError):
        return None
