"""Finds the threads that a chat has left, so that /resume can list them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import func
from sqlmodel import Session, col, select

from ..types.messages import Address
from ..utils.clock import from_timestamp
from .query_helpers import TYPED_OR_SPOKEN
from .records import ArchivedThread
from .tables import ArchivedThreadRow, InboxRow, TurnRow

LAST_TURN_OF_THREAD = select(func.max(TurnRow.id)).where(
    TurnRow.first_turn == ArchivedThreadRow.first_turn,
    TurnRow.conversation == ArchivedThreadRow.conversation,
)
_PREVIEW_CHARS = 200


@dataclass(frozen=True, slots=True)
class ArchivedThreadSummary:
    """An archived thread, with what its turns say about it."""

    thread: ArchivedThread
    first_words: str
    used_at: float
    workspace: Path | None  # of its last turn


def find(
    db: Session, address: Address, limit: int, **columns: object
) -> list[ArchivedThreadSummary]:
    """Return the chat's threads that have these column values, with the last used first.

    A thread that has had no turn is left out.
    """
    last_turn = LAST_TURN_OF_THREAD.correlate(ArchivedThreadRow).scalar_subquery()
    query = select(ArchivedThreadRow, last_turn).filter_by(conversation=str(address), **columns)
    summaries = []
    for row, last in db.exec(query.order_by(last_turn.desc()).limit(limit)).all():
        if last and (turn := db.get(TurnRow, last)):
            thread = ArchivedThread(**row.model_dump(exclude={"conversation"}))
            workspace = Path(turn.workspace) if turn.workspace else None
            with suppress(ValueError):  # a damaged row must not hide the others
                used_at = from_timestamp(turn.ended_at or turn.started_at)
                summaries.append(
                    ArchivedThreadSummary(thread, _first_words(db, row), used_at, workspace)
                )
    return summaries


def _first_words(db: Session, row: ArchivedThreadRow) -> str:
    """Return the start of the first input in the thread that has any text."""
    words = func.substr(TYPED_OR_SPOKEN, 1, _PREVIEW_CHARS)
    query = (
        select(words)
        .select_from(TurnRow)
        .join(InboxRow, col(InboxRow.turn_id) == TurnRow.id)
        .where(TurnRow.first_turn == row.first_turn, TurnRow.conversation == row.conversation)
        .where(words != "")
        .order_by(col(TurnRow.id), col(InboxRow.id))
    )
    return db.exec(query.limit(1)).first() or ""
