"""Looks up input that has no turn, because it still waits, was dropped or got a direct reply."""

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
from .history import INPUT_PREVIEW, Filter, TurnSummary, conversation_conditions, fields


@dataclass(frozen=True, slots=True)
class UnassignedInput:
    """An input without a turn, with the bot's reply if there was one."""

    input: InboxRow
    reply: DeliveryRow | None
    gist: str

    @property
    def entry(self) -> int:
        """Its number in the search index."""
        return -self.input.id

    def as_json(self) -> dict[str, Any]:
        return fields(self.input) | {"reply": fields(self.reply) if self.reply else None}


def unassigned_inputs(
    database: Path, wanted: Filter, *, limit: int, commands: bool = True
) -> list[UnassignedInput]:
    """Return the inputs without a turn that match the filter, newest first.

    The ids in `wanted` are taken as ids of inputs, and its outcome is ignored.
    """
    kinds_left_out = [PRUNED, Kind.PRESS, *([] if commands else [Kind.COMMAND])]
    conditions = [col(InboxRow.kind).not_in(kinds_left_out), *_conditions(wanted)]

    def conditions_for(entry: search.Entry) -> list[ColumnElement[bool]]:
        return [select(InboxRow.id).where(InboxRow.id == -entry, *conditions).exists()]

    query = select(InboxRow, DeliveryRow, INPUT_PREVIEW).select_from(InboxRow)
    query = query.outerjoin(DeliveryRow, col(DeliveryRow.id) == InboxRow.reply_id)
    with open_database(database) as db:
        if wanted.search:
            ids = search.find(
                db, wanted.search, turns=False, conditions_for=conditions_for, limit=limit
            )
            conditions = [among(InboxRow.id, ids)]
        found = db.exec(query.where(*conditions).order_by(col(InboxRow.id).desc()).limit(limit))
        return [UnassignedInput(*row) for row in found]


def newest_first(
    turns: Iterable[TurnSummary], inputs: Iterable[UnassignedInput]
) -> list[TurnSummary | UnassignedInput]:
    """Interleave turns and inputs by time, keeping the order within each of the two lists."""
    merged: list[TurnSummary | UnassignedInput] = []
    waiting = list(inputs)
    for summary in turns:
        while waiting and waiting[0].input.received_at > summary.turn.started_at:
            merged.append(waiting.pop(0))
        merged.append(summary)
    return [*merged, *waiting]


def _conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    yield col(InboxRow.turn_id).is_(None)
    yield from conversation_conditions(InboxRow.conversation, wanted)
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
