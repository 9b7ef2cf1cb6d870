"""Finds messages that may have reached a chat twice without the mark of a possible repeat."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement
from sqlmodel import Session, col, select

from ...types.messages import Intent
from ..query_helpers import json_at
from ..tables import DeliveryRow, TurnEventRow
from ..timeline import TurnEventKind

_MAY_HAVE_SHOWN = ("confirmed", "lost", "server_error", "crash")


class _RecordedAttempt(NamedTuple):
    turn: int
    data: dict[str, Any]
    send: int
    target: str
    intent: str
    action: str
    edits: str | None  # the id of the message that it edits


def unmarked_repeats(db: Session, sends: ColumnElement[bool]) -> Iterator[tuple[int, str]]:
    """Yield the id and problem of each delivery that repeated a part without a mark."""
    query = (
        select(TurnEventRow.turn_id, TurnEventRow.data, DeliveryRow.id, DeliveryRow.target)
        .add_columns(col(DeliveryRow.intent), col(DeliveryRow.action))
        .add_columns(json_at(DeliveryRow.details, "$.message_id"))
        .join(DeliveryRow, col(DeliveryRow.id) == json_at(TurnEventRow.data, "$.delivery_id"))
        .where(col(TurnEventRow.kind) == TurnEventKind.ATTEMPT, sends)
        .where(json_at(TurnEventRow.data, "$.result").in_(_MAY_HAVE_SHOWN))
        .order_by(col(TurnEventRow.turn_id), col(TurnEventRow.id))
    )
    attempts = map(_RecordedAttempt._make, db.connection().execute(query))
    for _, of_one_turn in groupby(attempts, key=lambda attempt: attempt.turn):
        yield from dict.fromkeys(_repeats_in_turn(of_one_turn))


def _repeats_in_turn(attempts: Iterable[_RecordedAttempt]) -> Iterator[tuple[int, str]]:
    shown: dict[tuple[str, str], list[_RecordedAttempt]] = {}  # by target and digest
    edited: set[tuple[str, str | None]] = set()
    for attempt in attempts:
        if attempt.action == "edit":
            edited.add((attempt.target, attempt.edits))
        if attempt.action != "send" or not (digest := attempt.data.get("digest")):
            continue
        same_content = shown.setdefault((attempt.target, digest), [])
        unedited = (
            earlier
            for earlier in same_content
            if (earlier.target, earlier.data.get("message_id")) not in edited
        )
        duplicates = (earlier for earlier in unedited if _is_duplicate(earlier, attempt))
        if not attempt.data["repeat"] and (original := next(duplicates, None)):
            part = attempt.data["part"] + 1
            yield (
                attempt.send,
                f"repeated part {part} with no mark, after send {original.send} had it",
            )
        same_content.append(attempt)


def _is_duplicate(first: _RecordedAttempt, second: _RecordedAttempt) -> bool:
    if first.send == second.send:  # a long text may well hold the same passage twice
        return first.data["part"] == second.data["part"] and not second.data.get("same_key")
    return Intent.NOTICE not in (first.intent, second.intent)
