"""Reads what was in flight when Lastword last stopped. Its cost does not grow with the history."""

import json
import sqlite3
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from runtime.protocols.approval import Grant
from runtime.protocols.messages import Address
from runtime.store import deliveries, inbox
from runtime.store.records import Conversation, Item, OpenTurn, Outgoing
from runtime.support.clock import stamp, unstamp


@dataclass(frozen=True)
class Found:
    conversations: list[Conversation]
    items: list[Item]
    turns: list[OpenTurn]
    unsent: list[Outgoing]
    handovers: list[tuple[str, float]]  # of the last hour's events: (source, when)
    memos: dict[str, Any]
    last_ids: dict[str, int]


def read(db: sqlite3.Connection, channel: str, now: float) -> Found:
    """Only this channel's: the terminal and Telegram take turns on one database."""
    ours = [f"{channel}:%"]
    query = "SELECT * FROM deliveries WHERE settled_at IS NULL AND target LIKE ? ORDER BY id"
    unsent = {row["id"]: deliveries.read(row) for row in db.execute(query, ours)}
    query = "SELECT * FROM turns WHERE ended_at IS NULL AND conversation LIKE ? ORDER BY id"
    turns = [_turn(db, row, unsent) for row in db.execute(query, ours)]
    handovers = db.execute(
        "SELECT DISTINCT source, handed_at FROM inbox WHERE handed_at > ? AND kind = 'event'"
        " ORDER BY handed_at",
        [stamp(now - 3600)],
    )
    return Found(
        conversations=[
            _conversation(row)
            for row in db.execute("SELECT * FROM conversations WHERE id LIKE ?", ours)
        ],
        items=inbox.unsettled(db, channel, 0),
        turns=turns,
        unsent=list(unsent.values()),
        handovers=[(source, unstamp(at)) for source, at in handovers],
        memos={key: json.loads(value) for key, value in db.execute("SELECT key, value FROM memos")},
        last_ids=dict(db.execute("SELECT name, seq FROM sqlite_sequence").fetchall()),
    )


def _turn(db: sqlite3.Connection, turn: sqlite3.Row, unsent: dict[int, Outgoing]) -> OpenTurn:
    rows = db.execute("SELECT * FROM deliveries WHERE turn_id = ? ORDER BY id", [turn["id"]])
    return OpenTurn(
        turn["id"],
        Address.parse(turn["conversation"]),
        turn["reminders"],
        turn["recoveries"],
        [unsent.get(row["id"]) or deliveries.read(row) for row in rows],
    )


def _conversation(row: sqlite3.Row) -> Conversation:
    values = dict(row)
    address, grants = Address.parse(values.pop("id")), json.loads(values.pop("grants"))
    grants = TypeAdapter(list[Grant]).validate_python(grants)
    del values["agent"]
    switches = [(at, project) for at, project in json.loads(values.pop("switches"))]
    return Conversation(address, grants=grants, switches=switches, **values)
