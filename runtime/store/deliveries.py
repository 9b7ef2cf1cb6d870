"""Converts outbox entries to rows of the `deliveries` table, and back."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement
from sqlmodel import Session, select

from ..types.messages import Address, Delivery, Edit, React, Send, State
from ..utils.clock import from_timestamp, to_timestamp
from .query_helpers import json_at
from .records import OutboxEntry
from .tables import DeliveryRow

_DELIVERY = TypeAdapter(Delivery)
_ENTRY = TypeAdapter(OutboxEntry)
_ACTIONS: dict[str, TypeAdapter[Any]] = {
    "send": TypeAdapter(Send),
    "edit": TypeAdapter(Edit),
    "react": TypeAdapter(React),
}


def initial_columns(entry: OutboxEntry) -> dict[str, Any]:
    """Return the columns that describe what is to be sent, and where."""
    delivery = entry.delivery
    action = type(delivery.outbound).__name__.lower()
    details = _ACTIONS[action].dump_python(delivery.outbound, warnings=False)
    return {
        "id": delivery.id,
        "turn_id": entry.turn,
        "target": str(delivery.target),
        "action": action,
        "text": details.pop(_text_field(action)) or "",
        "details": details,
        "parts": entry.parts,
        "restored": entry.restored,
        **intent_columns(delivery),
    }


def intent_columns(delivery: Delivery) -> dict[str, Any]:
    """Return the columns that change when a progress message becomes the final answer."""
    return {"intent": delivery.intent, "answers": delivery.answers, "releases": delivery.releases}


def attempt_columns(entry: OutboxEntry, now: str) -> dict[str, Any]:
    """Return the columns that an attempt to send can change."""
    return {
        "message_ids": entry.message_ids,
        "state": entry.state,
        "attempts": entry.attempts,
        "lost": entry.lost,
        "doubt_since": to_timestamp(entry.doubt_since) if entry.doubt_since else None,
        "error": entry.error,
        "confirmed_at": now if entry.state is State.CONFIRMED else None,
        "settled_at": now if entry.settled else None,
    }


def read(row: DeliveryRow) -> OutboxEntry | None:
    """Return the outbox entry that a row holds, or None if the row is damaged."""
    try:
        text = None if row.action == "edit" and not row.text else row.text
        outbound = _ACTIONS[row.action].validate_python(
            row.details | {_text_field(row.action): text}
        )
        columns = {name: getattr(row, name) for name in DeliveryRow.model_fields}
        target = Address.parse(row.target)
        entry = _ENTRY.validate_python(
            columns
            | {
                "delivery": _DELIVERY.validate_python(
                    columns | {"target": target, "outbound": outbound}
                ),
                "turn": row.turn_id,
                "doubt_since": from_timestamp(row.doubt_since) if row.doubt_since else None,
                "settled": bool(row.settled_at),
            }
        )
    except (ValueError, TypeError, KeyError):
        return None
    return entry if entry.settled or len(entry.message_ids) < len(entry.parts) else None


def files(db: Session, which: ColumnElement[bool]) -> set[Path]:
    """Return the staged files of the deliveries that meet this condition."""
    has_files = json_at(DeliveryRow.details, "$.files") != "[]"
    found = db.exec(select(DeliveryRow.details).where(which, has_files))
    return {Path(file) for details in found for file in details["files"]}


def _text_field(action: str) -> str:
    return "emoji" if action == "react" else "text"
