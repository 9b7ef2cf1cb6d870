"""The inbox table: what the bot and `lastword notify` both write."""

import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from runtime.protocols.messages import Address, Attachment, Inbound, Kind, Media
from runtime.store.records import Item
from runtime.store.schema import migrate
from runtime.store.writer import connect
from runtime.support import limits
from runtime.support.clock import stamp
from runtime.support.errors import InboxFull, LastwordError
from runtime.support.secrets import scrub_json

FULL = f"{limits.WAITING_EVENTS} events of this source are waiting already. Try again later."


def columns(inbound: Inbound) -> dict[str, Any]:
    """Secrets are masked before an event is cut, so that a cut cannot leave half of one."""
    details = scrub_json(asdict(replace(inbound, meta=dict(inbound.meta))))
    names = ("key", "source", "kind", "sender", "text", "addressed")
    row = {name: details.pop(name) for name in names}
    del details["conversation"]
    if inbound.kind is Kind.EVENT and (extra := len(row["text"]) - limits.EVENT_CHARS) > 0:
        row["text"] = f"{row['text'][: limits.EVENT_CHARS]}\n[cut: {extra:,} more characters]"
    return row | {"conversation": str(inbound.conversation), "details": json.dumps(details)}


def put(db: sqlite3.Connection, rows: Sequence[dict[str, Any]], now: float) -> bool:
    """Drops repeats. False if too many events of one source are waiting."""
    for row in rows:
        if db.execute("SELECT 1 FROM inbox WHERE key = :key", row).fetchone():
            continue
        if row["kind"] == Kind.EVENT and _waiting_events(db, row) >= limits.WAITING_EVENTS:
            return False
        db.execute(
            f"INSERT INTO inbox ({', '.join(row)}, received_at) VALUES ({'?, ' * len(row)}?)",
            [*row.values(), stamp(now)],
        )
    return True


def unsettled(db: sqlite3.Connection, channel: str, after: int) -> list[Item]:
    rows = db.execute(
        "SELECT * FROM inbox WHERE settled_at IS NULL AND id > ? AND conversation LIKE ?"
        " ORDER BY id",
        (after, f"{channel}:%"),
    )
    return [Item(row["id"], _inbound(row), row["turn_id"], bool(row["handed_at"])) for row in rows]


def put_from_outside(path: Path, inbound: Inbound, now: float) -> None:
    """For another process, whether the bot is up or not. `Home.ring` then tells the bot."""
    migrate(path)
    try:
        with closing(connect(path, timeout=10)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if not put(db, [columns(inbound)], now):
                raise InboxFull(FULL)
    except sqlite3.Error as error:
        raise LastwordError(f"Cannot write to {path}: {error}. Nothing was stored.") from None


def _waiting_events(db: sqlite3.Connection, row: dict[str, Any]) -> int:
    query = (
        "SELECT count(*) FROM inbox"
        " WHERE settled_at IS NULL AND kind = 'event' AND conversation = :conversation"
        " AND source = :source"
    )
    return int(db.execute(query, row).fetchone()[0])


def _inbound(row: sqlite3.Row) -> Inbound:
    details = json.loads(row["details"])
    details["attachments"] = tuple(
        Attachment(**each | {"media": Media(each["media"])})
        for each in details.get("attachments", ())
    )
    return Inbound(
        key=row["key"],
        conversation=Address.parse(row["conversation"]),
        source=row["source"],
        kind=Kind(row["kind"]),
        text=row["text"],
        sender=row["sender"],
        addressed=bool(row["addressed"]),
        **details,
    )
