"""Loads the work that was in flight when Lastword last stopped.

The cost does not grow with the history. A damaged row is logged, and then closed or skipped, so it
never prevents a start.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from sqlmodel import Session, col, select, update

from ..types.approval import Grant
from ..types.messages import Address, Kind, State
from ..utils.clock import from_timestamp, to_timestamp
from . import access, deliveries, erasures, inbox, memos, tool_calls
from .inbox import UNREADABLE, rate_limit_key
from .jobs import BackgroundCommand, Job, unended
from .query_helpers import UNSENT
from .records import ConversationState, InboxItem, OpenTurn, OutboxEntry
from .tables import (
    LAST_IDS,
    Base,
    ConversationRow,
    DeliveryRow,
    InboxRow,
    MemoryRow,
    ProjectGrantRow,
    SpendingRow,
    ToolCallRow,
    TurnRow,
    VisitorRow,
)

log = logging.getLogger(__name__)

_CONVERSATION = TypeAdapter(ConversationState)


@dataclass(frozen=True)
class RecoveredState:
    """Everything that the engine loads from the database as it starts."""

    conversations: list[ConversationState]
    items: list[InboxItem]
    turns: list[OpenTurn]
    unsent: list[OutboxEntry]
    # The source and time of each batch of outside events that reached a turn in the last hour.
    event_batches: list[tuple[str, float]]
    spent: dict[tuple[str, str], int]  # today's tokens, by day and person
    memos: dict[str, Any]
    access_rows: list[Base]
    visitors: list[VisitorRow]
    memories: list[MemoryRow]
    last_ids: dict[str, int]
    jobs: list[Job]
    background: list[BackgroundCommand]
    project_grants: list[tuple[str, Grant]]  # each with its project's folder
    cut_off_calls: list[tool_calls.CallRecord]
    erasures: list[erasures.Erasure]


def read(db: Session, now: float) -> RecoveredState:
    unsent = {entry.delivery.id: entry for entry in _unsent(db, to_timestamp(now))}
    return RecoveredState(
        conversations=list(_conversations(db)),
        items=inbox.unsettled(db, 0, to_timestamp(now)),
        turns=list(_open_turns(db, unsent, to_timestamp(now))),
        unsent=list(unsent.values()),
        event_batches=list(_event_batches(db, to_timestamp(now - 3600))),
        spent={
            (row.day, row.person): row.input_tokens + row.output_tokens
            for row in db.exec(select(SpendingRow).where(SpendingRow.day >= to_timestamp(now)[:10]))
        },
        memos=memos.read(db),
        access_rows=access.read_rows(db),
        visitors=list(db.exec(select(VisitorRow))),
        memories=list(db.exec(select(MemoryRow))),
        last_ids=dict(db.exec(select(LAST_IDS.c.name, LAST_IDS.c.seq)).all()),
        jobs=list(unended(db, Job, to_timestamp(now))),
        background=list(unended(db, BackgroundCommand, to_timestamp(now))),
        cut_off_calls=tool_calls.read(db, col(ToolCallRow.ended_at).is_(None)),
        erasures=erasures.unfinished(db),
        project_grants=[
            (row.project_folder, Grant(row.key, row.label, for_project=True))
            for row in db.exec(select(ProjectGrantRow).order_by(ProjectGrantRow.granted_at))
        ],
    )


def _unsent(db: Session, now: str) -> Iterator[OutboxEntry]:
    query = select(DeliveryRow).where(UNSENT)
    for row in db.exec(query.order_by(col(DeliveryRow.id))).all():
        if entry := deliveries.read(row):
            yield entry
        else:
            log.error("Gave up send %d to %r: %s.", row.id, row.target, UNREADABLE)
            fail = update(DeliveryRow).values(state=State.FAILED, error=UNREADABLE, settled_at=now)
            db.exec(fail.where(col(DeliveryRow.id) == row.id))


def _open_turns(db: Session, unsent: dict[int, OutboxEntry], now: str) -> Iterator[OpenTurn]:
    query = select(TurnRow).where(col(TurnRow.ended_at).is_(None))
    for turn in db.exec(query.order_by(col(TurnRow.id))).all():
        try:
            address = Address.parse(turn.conversation)
        except ValueError:
            log.error("Gave up turn %d in %r: %s.", turn.id, turn.conversation, UNREADABLE)
            fail = update(TurnRow).values(outcome="failed", error=UNREADABLE, ended_at=now)
            db.exec(fail.where(col(TurnRow.id) == turn.id))
            continue
        rows = db.exec(select(DeliveryRow).filter_by(turn_id=turn.id).order_by(col(DeliveryRow.id)))
        sends = (unsent.get(row.id) or deliveries.read(row) for row in rows)
        yield OpenTurn(
            id=turn.id,
            conversation=address,
            reminders=turn.reminders,
            recoveries=turn.recoveries,
            tries=turn.tries,
            deliveries=[entry for entry in sends if entry],
            agent=turn.agent,
            workspace=Path(turn.workspace) if turn.workspace else None,
            origin=inbox.read_origin(turn.origin),
            restarts=turn.restarts,
            calls=tool_calls.read(db, col(ToolCallRow.turn_id) == turn.id),
        )


def _conversations(db: Session) -> Iterator[ConversationState]:
    for row in db.exec(select(ConversationRow)):
        with _skip_if_damaged(f"conversation {row.id!r}"):
            fields = {name: getattr(row, name) for name in ConversationRow.model_fields}
            fields["address"] = Address.parse(row.id)
            try:
                yield _CONVERSATION.validate_python(fields)
            except ValueError:
                log.warning("The grants and waiting switches of %s cannot be read.", row.id)
                fields |= {"grants": [], "switches": [], "moves": [], "context": None, "plan": None}
                yield _CONVERSATION.validate_python(fields)


def _event_batches(db: Session, since: str) -> Iterator[tuple[str, float]]:
    """Yield the source and time of each recent batch of events, for the hourly rate limit."""
    query = select(InboxRow).where(col(InboxRow.handed_at) > since)
    query = query.where(col(InboxRow.kind).in_([Kind.EVENT, Kind.JOB]))
    query = query.group_by(InboxRow.source, col(InboxRow.person), col(InboxRow.handed_at))
    for row in db.exec(query.order_by(col(InboxRow.handed_at))):
        if source := rate_limit_key(row):
            with _skip_if_damaged(f"the time of an event from {source!r}"):
                yield source, from_timestamp(str(row.handed_at))


@contextmanager
def _skip_if_damaged(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError):
        log.error("Passed over %s: %s.", what, UNREADABLE)
