"""What the running engine writes and reads. Memory leads; the database follows, in order."""

import asyncio
import json
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import count
from typing import Any

from runtime.protocols.messages import Address, Inbound
from runtime.store import deliveries, inbox, restart
from runtime.store.records import Conversation, Item, Outgoing
from runtime.store.timeline import Moment
from runtime.store.writer import Writer
from runtime.support.clock import Clock, stamp
from runtime.support.memos import Memos
from runtime.support.secrets import scrub_json


class Store:
    def __init__(self, writer: Writer, channel: str, found: restart.Found, clock: Clock) -> None:
        self.writer = writer
        self.memos = Memos(found.memos, self._save_memo)
        self.last_turn = found.last_ids.get("turns", 0)
        self.delivery_ids = count(found.last_ids.get("deliveries", 0) + 1)
        self._channel = channel
        self._clock = clock

    async def commit(self) -> None:
        """Returns once all that was written so far is on disk."""
        await self.writer.call(lambda db: None)

    # The inbox

    def accept(
        self, inbounds: Sequence[Inbound], after: int
    ) -> asyncio.Future[tuple[bool, list[Item]]]:
        """Whether there was room, and all input newer than `after`, other processes' included."""
        rows, now = [inbox.columns(each) for each in inbounds], self._clock.now()
        return self.writer.call(
            lambda db: (inbox.put(db, rows, now), inbox.unsettled(db, self._channel, after))
        )

    def save_item(self, item: Item) -> None:
        self._update("inbox", item.id, **inbox.columns(item.inbound))

    def hand(self, items: Iterable[Item], turn: int | None) -> None:
        """To a turn, or back to the queue."""
        when = {"handed_at": self._now()} if turn else {}
        for item in items:
            self._update("inbox", item.id, turn_id=turn, **when)

    def settle(self, items: Iterable[Item], *, reply: int | None = None) -> None:
        for item in items:
            self._update("inbox", item.id, settled_at=self._now(), reply_id=reply)

    def discard(self, item: Item) -> None:
        """As if it had been refused at the door."""
        self.writer.write("DELETE FROM inbox WHERE id = ?", [item.id])

    # Turns

    def open_turn(self, conversation: Address, delivery: str) -> int:
        self.last_turn += 1
        self._insert(
            "turns",
            id=self.last_turn,
            conversation=str(conversation),
            delivery=delivery,
            started_at=self._now(),
        )
        return self.last_turn

    def set_model(self, turn: int, model: str) -> None:
        self._update("turns", turn, model=model)

    def count(self, turn: int, **amounts: int) -> None:
        sums = ", ".join(f"{name} = {name} + ?" for name in amounts)
        self.writer.write(f"UPDATE turns SET {sums} WHERE id = ?", [*amounts.values(), turn])

    def mark(self, turn: int, column: str) -> None:
        """Note the first time that something happened."""
        sql = f"UPDATE turns SET {column} = coalesce({column}, ?) WHERE id = ?"
        self.writer.write(sql, [self._now(), turn])

    def close_turn(
        self, turn: int, outcome: str, released_by: str | None, error: str | None
    ) -> None:
        ending = {"outcome": outcome, "released_by": released_by, "error": error}
        self._update("turns", turn, ended_at=self._now(), **ending)
        self.record(turn, Moment.ENDED, **ending)

    def record(self, turn: int, moment: Moment, /, **data: Any) -> None:
        text = json.dumps(scrub_json(data), ensure_ascii=False)
        self._insert("turn_events", turn_id=turn, at=self._now(), kind=moment, data=text)

    # The outbox

    def add_delivery(self, delivery: Outgoing) -> None:
        row = deliveries.fixed(delivery) | deliveries.changing(delivery, self._clock.now())
        self._insert("deliveries", created_at=self._now(), **row)

    def save_delivery(self, delivery: Outgoing) -> None:
        self._update("deliveries", delivery.id, **deliveries.changing(delivery, self._clock.now()))

    async def last_final(self, conversation: Address) -> Outgoing | None:
        query = (
            "SELECT d.* FROM turns t JOIN deliveries d ON d.turn_id = t.id"
            " WHERE t.conversation = ? AND d.intent = 'final' AND d.parts != '[]'"
            " ORDER BY t.id DESC, d.id DESC LIMIT 1"
        )
        row = await self.writer.call(lambda db: db.execute(query, [str(conversation)]).fetchone())
        return deliveries.read(row) if row else None

    # Conversations

    def save_conversation(self, conversation: Conversation) -> None:
        row = asdict(conversation)
        row |= {name: json.dumps(row[name]) for name in ("grants", "switches")}
        del row["address"]
        self._insert("conversations", "REPLACE", id=str(conversation.address), **row)

    async def transcript(self, conversation: Conversation, turns: int) -> list[sqlite3.Row]:
        """`source, sender, text` of the last turns, oldest first. Our own side has no source.

        Failed turns are left out: their input may be what made them fail.
        """
        query = """
            WITH recent AS (
                SELECT id FROM turns WHERE conversation = ?1 AND id >= ?2
                AND outcome != 'failed' ORDER BY id DESC LIMIT ?3)
            SELECT source, sender, text FROM (
                SELECT turn_id, 0 AS side, id, source, sender,
                    text || coalesce(json_extract(details, '$.attachments[0].transcript'), '')
                        AS text
                FROM inbox WHERE turn_id IN recent
                UNION ALL
                SELECT turn_id, 1, id, NULL, NULL, text FROM deliveries
                WHERE turn_id IN recent AND intent = 'final' AND state = 'confirmed')
            ORDER BY turn_id, side, id"""
        values = (str(conversation.address), conversation.first_turn, turns)
        return await self.writer.call(lambda db: db.execute(query, values).fetchall())

    def _save_memo(self, key: str, value: Any) -> None:
        if value is None:
            self.writer.write("DELETE FROM memos WHERE key = ?", [key])
        else:
            self._insert("memos", "REPLACE", key=key, value=json.dumps(value))
        self.writer.flush_soon()

    def _insert(self, table: str, verb: str = "INSERT", /, **row: Any) -> None:
        sql = f"{verb} INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        self.writer.write(sql, list(row.values()))

    def _update(self, table: str, row_id: int, /, **changes: Any) -> None:
        sql = f"UPDATE {table} SET {', '.join(f'{name} = ?' for name in changes)} WHERE id = ?"
        self.writer.write(sql, [*changes.values(), row_id])

    def _now(self) -> str:
        return stamp(self._clock.now())
