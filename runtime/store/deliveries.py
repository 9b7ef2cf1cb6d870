"""Turns a delivery into its row, and back."""

from typing import Any

from pydantic import TypeAdapter

from runtime.protocols.messages import Address, Edit, React, Send, State
from runtime.store.records import Outgoing
from runtime.store.tables import DeliveryRow
from runtime.support.clock import stamp, unstamp

_DELIVERY = TypeAdapter(Outgoing)
_ACTIONS: dict[str, TypeAdapter[Any]] = {
    "send": TypeAdapter(Send),
    "edit": TypeAdapter(Edit),
    "react": TypeAdapter(React),
}


def fixed(delivery: Outgoing) -> dict[str, Any]:
    """The columns that are written once."""
    action = type(delivery.speech).__name__.lower()
    details = _ACTIONS[action].dump_python(delivery.speech, warnings=False)
    return {
        "id": delivery.id,
        "turn_id": delivery.turn,
        "target": str(delivery.target),
        "action": action,
        "text": details.pop(_text_field(action)) or "",
        "details": details,
        "parts": delivery.parts,
        "digests": delivery.digests,
        "restored": delivery.restored,
    }


def changing(delivery: Outgoing, now: str) -> dict[str, Any]:
    return {
        "intent": delivery.intent,
        "answers": delivery.answers,
        "releases": delivery.releases,
        "message_ids": delivery.message_ids,
        "state": delivery.state,
        "attempts": delivery.attempts,
        "lost": delivery.lost,
        "doubt_since": stamp(delivery.doubt_since) if delivery.doubt_since else None,
        "error": delivery.error,
        "confirmed_at": now if delivery.state is State.CONFIRMED else None,
        "settled_at": now if delivery.settled else None,
    }


def read(row: DeliveryRow) -> Outgoing | None:
    """None if the row makes no sense."""
    try:
        text = None if row.action == "edit" and not row.text else row.text
        speech = _ACTIONS[row.action].validate_python(row.details | {_text_field(row.action): text})
        columns = {name: getattr(row, name) for name in DeliveryRow.model_fields}
        delivery = _DELIVERY.validate_python(
            columns
            | {
                "turn": row.turn_id,
                "target": Address.parse(row.target),
                "speech": speech,
                "doubt_since": unstamp(row.doubt_since) if row.doubt_since else None,
                "settled": bool(row.settled_at),
            }
        )
    except (ValueError, TypeError, KeyError):
        return None
    return delivery if delivery.settled or len(delivery.message_ids) < len(delivery.parts) else None


def _text_field(action: str) -> str:
    return "emoji" if action == "react" else "text"
