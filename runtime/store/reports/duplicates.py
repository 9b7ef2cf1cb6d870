"""Finds parts that may have been shown, and then went out again with no mark."""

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


class _Attempt(NamedTuple):
    turn: int
    data: dict[str, Any]
    send: int
    target: str
    intent: str
    action: str
    edits: str | None  # the id of a message


def unmarked_repeats(db: Session, sends: ColumnElement[bool]) -> Iterator[tuple[int, str]]:
    """Each as the send's id, and what is wrong with it."""
    query = (
        select(TurnEventRow.turn_id, TurnEventRow.data, DeliveryRow.id, DeliveryRow.target)
        .add_columns(col(DeliveryRow.intent), col(DeliveryRow.action))
        .add_columns(json_at(DeliveryRow.details, "$.message_id"))
        .join(DeliveryRow, col(DeliveryRow.id) == json_at(TurnEventRow.data, "$.delivery_id"))
        .where(col(TurnEventRow.kind) == TurnEventKind.ATTEMPT, sends)
        .where(json_at(TurnEventRow.data, "$.result").in_(_MAY_HAVE_SHOWN))
        .order_by(col(TurnEventRow.turn_id), col(TurnEventRow.id))
    )
    attempts = map(_Attempt._make, db.connection().execute(query))
    for _, of_one_turn in groupby(attempts, key=lambda attempt: attempt.turn):
        yield from dict.fromkeys(_in_turn(of_one_turn))


def _in_turn(attempts: Iterable[_Attempt]) -> Iterator[tuple[int, str]]:
    shown: dict[tuple[str, str], list[_Attempt]] = {}  # by target and digest
    edited: set[tuple[str, str | None]] = set()
    for attempt in attempts:
        if attempt.action == "edit":
            edited.add((attempt.target, attempt.edits))
        if attempt.action != "send" or not (digest := attempt.data.get("digest")):
            continue
        alike = shown.setdefault((attempt.target, digest), [])
        standing = (it for it in alike if (it.target, it.data.get("message_id")) not in edited)
        twins = (each for each in standing if _is_twin(each, attempt))
        if not attempt.data["repeat"] and (twin := next(twins, None)):
            part = attempt.data["part"] + 1
            yield attempt.send, f"repeated part {part} with no mark, after send {twin.send} had it"
        alike.append(attempt)


def _is_twin(first: _Attempt, second: _Attempt) -> bool:
    if first.send == second.send:  # a long text may well hold the same passage twice
        return first.data["part"] == second.data["part"] and not second.data.get("same_key")
    return Intent.NOTICE not in (first.intent, second.intent)
