"""The conversations that a chat has left, for /resume. Their turns give their words and age."""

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

ITS_TURNS = select(func.max(TurnRow.id)).where(
    TurnRow.first_turn == ArchivedThreadRow.first_turn,
    TurnRow.conversation == ArchivedThreadRow.conversation,
)
_WORDS_CHARS = 200


@dataclass(frozen=True, slots=True)
class ThreadSummary:
    earlier: ArchivedThread
    first_words: str
    used_at: float
    workspace: Path | None  # of its last turn


def find(db: Session, address: Address, most: int, **which: object) -> list[ThreadSummary]:
    """Those with such columns, the last used first. One that has had no turn is left out."""
    last_turn = ITS_TURNS.correlate(ArchivedThreadRow).scalar_subquery()
    query = select(ArchivedThreadRow, last_turn).filter_by(conversation=str(address), **which)
    found = []
    for row, last in db.exec(query.order_by(last_turn.desc()).limit(most)).all():
        if last and (turn := db.get(TurnRow, last)):
            earlier = ArchivedThread(**row.model_dump(exclude={"conversation"}))
            workspace = Path(turn.workspace) if turn.workspace else None
            with suppress(ValueError):  # a damaged row must not hide the others
                used_at = from_timestamp(turn.ended_at or turn.started_at)
                found.append(ThreadSummary(earlier, _first_words(db, row), used_at, workspace))
    return found


def _first_words(db: Session, row: ArchivedThreadRow) -> str:
    words = func.substr(TYPED_OR_SPOKEN, 1, _WORDS_CHARS)
    query = (
        select(words)
        .select_from(TurnRow)
        .join(InboxRow, col(InboxRow.turn_id) == TurnRow.id)
        .where(TurnRow.first_turn == row.first_turn, TurnRow.conversation == row.conversation)
        .where(words != "")
        .order_by(col(TurnRow.id), col(InboxRow.id))
    )
    return db.exec(query.limit(1)).first() or ""
