"""Records tool calls, so that a recovery can tell a finished call from an interrupted one."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from itertools import count

from sqlalchemy import ColumnElement, bindparam
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import Session, col, select, update

from ..utils.clock import Clock, to_timestamp
from .tables import ToolCallRow
from .writer import Writer


class CallOutcome(StrEnum):
    RETURNED = "returned"
    FAILED = "failed"
    IN_DOUBT = "in_doubt"


@dataclass(slots=True)
class CallRecord:
    """One call of a bot's or a source's tool. `ToolCallRow` describes the fields."""

    id: int
    key: str
    turn_id: int
    conversation: str
    name: str
    arguments: str  # JSON
    repeatable: bool
    outcome: str | None = None  # None while it runs
    result: str | None = None


_ADD = insert(ToolCallRow)
_SET = update(ToolCallRow).where(col(ToolCallRow.id) == bindparam("row"))


class ToolCallStore:
    def __init__(self, last_id: int, writer: Writer, clock: Clock) -> None:
        self.ids = count(last_id + 1)
        self._writer = writer
        self._clock = clock

    def begin(self, record: CallRecord) -> None:
        self._writer.write(_ADD, **asdict(record), started_at=to_timestamp(self._clock.now()))

    def end(self, record: CallRecord, outcome: CallOutcome, result: str | None = None) -> None:
        record.outcome, record.result = outcome, result
        now = to_timestamp(self._clock.now())
        self._writer.write(_SET, row=record.id, outcome=outcome, result=result, ended_at=now)
        self._writer.flush_soon()

    async def latest(self, key: str) -> CallRecord | None:
        found = await self._writer.call(lambda db: read(db, col(ToolCallRow.key) == key))
        return found[-1] if found else None


def read(db: Session, which: ColumnElement[bool]) -> list[CallRecord]:
    rows = db.exec(select(ToolCallRow).where(which).order_by(col(ToolCallRow.id)))
    fields = CallRecord.__dataclass_fields__
    return [CallRecord(**{name: getattr(row, name) for name in fields}) for row in rows]
