"""Turns a delivery into its row, and back."""

import json
import sqlite3
from dataclasses import asdict
from typing import Any

from runtime.protocols.messages import Address, Button, Edit, Intent, React, Send, State
from runtime.store.records import Outgoing, Speech
from runtime.support.clock import stamp, unstamp


def fixed(delivery: Outgoing) -> dict[str, Any]:
    """The columns that are written once."""
    details = asdict(delivery.speech)
    text = details.pop("emoji" if isinstance(delivery.speech, React) else "text")
    return {
        "id": delivery.id,
        "turn_id": delivery.turn,
        "target": str(delivery.target),
        "action": type(delivery.speech).__name__.lower(),
        "text": text or "",
        "details": json.dumps(details),
        "parts": json.dumps(delivery.parts),
    }


def changing(delivery: Outgoing, now: float) -> dict[str, Any]:
    return {
        "intent": delivery.intent,
        "answers": json.dumps(delivery.answers),
        "releases": delivery.releases,
        "message_ids": json.dumps(delivery.message_ids),
        "state": delivery.state,
        "attempts": delivery.attempts,
        "lost": delivery.lost,
        "doubt_since": stamp(delivery.doubt_since) if delivery.doubt_since else None,
        "error": delivery.error,
        "confirmed_at": stamp(now) if delivery.state is State.CONFIRMED else None,
        "settled_at": stamp(now) if delivery.settled else None,
    }


def read(row: sqlite3.Row) -> Outgoing:
    return Outgoing(
        id=row["id"],
        turn=row["turn_id"],
        target=Address.parse(row["target"]),
        intent=Intent(row["intent"]),
        speech=_speech(row["action"], row["text"], json.loads(row["details"])),
        parts=json.loads(row["parts"]),
        answers=json.loads(row["answers"]),
        releases=row["releases"],
        message_ids=json.loads(row["message_ids"]),
        state=State(row["state"]),
        attempts=row["attempts"],
        lost=row["lost"],
        doubt_since=unstamp(row["doubt_since"]) if row["doubt_since"] else None,
        error=row["error"],
        settled=bool(row["settled_at"]),
    )


def _speech(action: str, text: str, details: dict[str, Any]) -> Speech:
    if action == "react":
        return React(details["message_id"], text)
    buttons = tuple(Button(**each) for each in details["buttons"])
    if action == "edit":
        return Edit(details["message_id"], text, buttons)
    return Send(text, tuple(details["files"]), details["reply_to"], buttons, details["silent"])
