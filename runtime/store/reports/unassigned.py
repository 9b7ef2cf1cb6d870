"""Input that has no turn: it waits for one, was dropped, or was answered by the bot itself."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement
from sqlmodel import col, select

from ...types.messages import Kind
from ...utils.clock import to_timestamp
from .. import search
from ..connection import open_database
from ..query_helpers import among
from ..tables import PRUNED, DeliveryRow, InboxRow
from .history import GIST, Filter, TurnSummary, fields, in_place


@dataclass(frozen=True, slots=True)
class UnassignedInput:
    input: InboxRow
    reply: DeliveryRow | None
    gist: str

    def as_json(self) -> dict[str, Any]:
        return fields(self.input) | {"reply": fields(self.reply) if self.reply else None}


def unassigned_inputs(
    database: Path, wanted: Filter, *, limit: int, commands: bool = True
) -> list[UnassignedInput]:
    """Newest first. The ids in `wanted` are those of inputs, and its outcome is not looked at."""
    kinds_left_out = [PRUNED, Kind.PRESS, *([] if commands else [Kind.COMMAND])]
    these = [col(InboxRow.kind).not_in(kinds_left_out), *_conditions(wanted)]

    def fits(entry: search.Entry) -> list[ColumnElement[bool]]:
        return [select(InboxRow.id).where(InboxRow.id == -entry, *these).exists()]

    query = select(InboxRow, DeliveryRow, GIST).select_from(InboxRow)
    query = query.outerjoin(DeliveryRow, col(DeliveryRow.id) == InboxRow.reply_id)
    with open_database(database) as db:
        if wanted.search:
            ids = search.find(db, wanted.search, turns=False, fits=fits, limit=limit)
            these = [among(InboxRow.id, ids)]
        found = db.exec(query.where(*these).order_by(col(InboxRow.id).desc()).limit(limit))
        return [UnassignedInput(*row) for row in found]


def newest_first(
    turns: Iterable[TurnSummary], inputs: Iterable[UnassignedInput]
) -> list[TurnSummary | UnassignedInput]:
    """Each keeps its own order, which is that of its ids."""
    found: list[TurnSummary | UnassignedInput] = []
    waiting = list(inputs)
    for each in turns:
        while waiting and waiting[0].input.received_at > each.turn.started_at:
            found.append(waiting.pop(0))
        found.append(each)
    return [*found, *waiting]


def _conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    yield col(InboxRow.turn_id).is_(None)
    yield from in_place(InboxRow.conversation, wanted)
    if wanted.person:
        yield col(InboxRow.person) == wanted.person
    if wanted.job:
        yield col(InboxRow.job) == wanted.job
    if wanted.since is not None:
        yield col(InboxRow.received_at) >= to_timestamp(wanted.since)
    if wanted.until is not None:
        yield col(InboxRow.received_at) < to_timestamp(wanted.until)
    if wanted.below is not None:
        yield col(InboxRow.id) < wanted.below
    if wanted.among is not None:
        yield col(InboxRow.id).in_(wanted.among)
