"""Finds the turn that a person in a chat is asking about."""

import json
from pathlib import Path

from sqlalchemy import func
from sqlmodel import col, select

from ...types.messages import Kind
from ..connection import open_database
from ..query_helpers import json_at
from ..tables import DeliveryRow, InboxRow, TurnRow


def find_turn(database: Path, conversation: str, message_id: str | None) -> int | None:
    """Return the conversation's latest turn, or the latest that got or sent this message."""
    query = select(TurnRow.id).where(TurnRow.conversation == conversation)
    if message_id:
        received = select(InboxRow.id).where(
            InboxRow.turn_id == TurnRow.id,
            InboxRow.kind != Kind.PRESS,  # A press has the id of the message with its button.
            json_at(InboxRow.details, "$.message_id") == message_id,
        )
        sent = select(DeliveryRow.id).where(
            DeliveryRow.turn_id == TurnRow.id,
            DeliveryRow.target == conversation,  # Other chats may use the same ids.
            DeliveryRow.action == "send",
            func.instr(DeliveryRow.message_ids, json.dumps(message_id)) > 0,
        )
        query = query.where(received.exists() | sent.exists())
    with open_database(database) as db:
        return db.exec(query.order_by(col(TurnRow.id).desc()).limit(1)).first()
