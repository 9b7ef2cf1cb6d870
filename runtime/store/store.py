"""Provides the running engine's reads and writes of the database.

The engine's in-memory state is authoritative. A write returns at once, and is committed later in
the order in which it was made. Await `Store.commit` where it must be on disk first.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cache
from itertools import count
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import JSON, Insert, Update, bindparam, case, func
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import Session, col, select, update

from ..types.agent import Usage
from ..types.messages import Address, Inbound, Intent, Origin, State
from ..utils.clock import Clock, to_timestamp
from ..utils.secrets import scrub, scrub_json
from . import archived_threads, deliveries, inbox, recovery
from .access import AccessStore, CachedTable, ProjectGrants, VisitorCounts
from .erasures import Erasure
from .jobs import JobStore
from .memos import persistent_memos
from .prepared import fetch
from .query_helpers import TYPED_OR_SPOKEN, upsert
from .records import ConversationState, InboxItem, Memory, OutboxEntry
from .reports import people
from .tables import (
    ApprovalRow,
    ArchivedThreadRow,
    Base,
    ConversationRow,
    DeliveryRow,
    ErasureRow,
    InboxRow,
    MemoryRow,
    ModelSpendingRow,
    SpendingRow,
    TurnEventRow,
    TurnRow,
    VisitorRow,
)
from .timeline import TurnEventKind
from .tool_calls import ToolCallStore
from .writer import Writer

Utterance = tuple[str | None, str | None, str]  # source, sender, text


def _adding(table: type[Base], *counts: str, kept: Iterable[str] = ()) -> Insert:
    """Return a statement that adds tokens and other `counts` to a row, creating it if need be.

    A column in `kept` keeps its value if it is given none.
    """
    add, names = insert(table), (*counts, *asdict(Usage(0, 0, 0)))
    values = {name: getattr(table, name) + add.excluded[name] for name in names}
    values |= {name: func.coalesce(add.excluded[name], getattr(table, name)) for name in kept}
    return add.on_conflict_do_update(index_elements=add.table.primary_key, set_=values)


# Each statement is compiled once for each set of columns that it is given. `row` is the key of the
# row to change.
_ADD_TURN = insert(TurnRow)
# An agent or a tool may report something late, after /forget has deleted the turn.
_ADD_EVENT = insert(TurnEventRow).from_select(
    ["turn_id", "at", "kind", "data"],
    select(TurnRow.id, bindparam("at"), bindparam("kind"), bindparam("data", type_=JSON)).where(
        TurnRow.id == bindparam("turn_id")
    ),
)
_ADD_DELIVERY = insert(DeliveryRow)
_ADD_APPROVAL = insert(ApprovalRow)
_SET_APPROVAL = update(ApprovalRow).where(col(ApprovalRow.token) == bindparam("row"))
_ADD_SPENDING = _adding(SpendingRow, kept=["name"])
_ADD_MODEL_SPENDING = _adding(ModelSpendingRow, "requests")
_SET_INPUT = update(InboxRow).where(col(InboxRow.id) == bindparam("row"))
_NOTICE = select(DeliveryRow.id).where(DeliveryRow.id == bindparam("notice"))
_SETTLE_WITH_NOTICE = _SET_INPUT.values(
    settled_at=bindparam("now"),
    reply_id=_NOTICE.scalar_subquery(),
    dropped=case((~_NOTICE.exists(), bindparam("reason"))),
)
_SET_TURN = update(TurnRow).where(col(TurnRow.id) == bindparam("row"))
_SET_DELIVERY = update(DeliveryRow).where(col(DeliveryRow.id) == bindparam("row"))
_PUT_CONVERSATION = upsert(ConversationRow)
_PUT_ARCHIVED_THREAD = upsert(ArchivedThreadRow)
_PUT_ERASURE = upsert(ErasureRow)
_RECENT_TURNS = (
    select(TurnRow.id)
    .where(TurnRow.conversation == bindparam("address"), TurnRow.first_turn == bindparam("first"))
    .where(TurnRow.outcome != "failed")
    .order_by(col(TurnRow.id).desc())
    .limit(bindparam("limit"))
)

_CONVERSATION = TypeAdapter(ConversationState)


class Store:
    """The engine's interface to the database."""

    def __init__(self, writer: Writer, recovered: recovery.RecoveredState, clock: Clock) -> None:
        self.writer = writer
        self.memos = persistent_memos(recovered.memos, writer)
        self.last_turn = recovered.last_ids.get("turns", 0)
        self.delivery_ids = count(recovered.last_ids.get("deliveries", 0) + 1)
        self.job_ids = count(recovered.last_ids.get("jobs", 0) + 1)
        self.background_ids = count(recovered.last_ids.get("background_commands", 0) + 1)
        self.access = AccessStore(recovered.access_rows, writer)
        self.visitors = CachedTable(VisitorRow, VisitorCounts, recovered.visitors, writer)
        self.memories = CachedTable(MemoryRow, Memory, recovered.memories, writer)
        self.jobs = JobStore(writer, clock)
        self.project_grants = ProjectGrants(recovered.project_grants, writer, clock)
        self.tool_calls = ToolCallStore(recovered.last_ids.get("tool_calls", 0), writer, clock)
        self._write = writer.write
        self._clock = clock

    async def commit(self) -> None:
        """Wait until everything that was written so far is on disk."""
        await self.writer.call(lambda db: None)

    # The inbox

    def accept(
        self, inbounds: Sequence[Inbound], after: int
    ) -> asyncio.Future[tuple[bool, list[InboxItem]]]:
        """Commit input to the inbox.

        The result says whether there was room for it, and lists all unsettled input with an id
        above `after`. That includes input that other processes have added.
        """
        rows, now = [inbox.columns(inbound) for inbound in inbounds], self._now()
        return self.writer.call(
            lambda db: (inbox.put(db, rows, now), inbox.unsettled(db, after, now))
        )

    def save_item(self, item: InboxItem) -> None:
        self._write(_SET_INPUT, row=item.id, **inbox.columns(item.inbound))

    def assign_to_turn(self, items: Iterable[InboxItem], turn: int | None) -> None:
        """Record that a turn has taken this input. A turn of None returns it to the queue."""
        when = {"handed_at": self._now()} if turn else {}
        for item in items:
            self._write(_SET_INPUT, row=item.id, turn_id=turn, **when)

    def mark_started(self, command: InboxItem) -> None:
        """Record that a command has started, so that a restart does not run it twice."""
        self._write(_SET_INPUT, row=command.id, handed_at=self._now())

    def settle(self, items: Iterable[InboxItem], *, reply: int | None = None) -> None:
        """Record that input has had its last word. `reply` is its delivery, if it had no turn."""
        for item in items:
            self._write(_SET_INPUT, row=item.id, settled_at=self._now(), reply_id=reply)

    def settle_with_notice(self, item: InboxItem, notice: int, reason: str) -> None:
        """Record that an earlier notice answers the input. If that is deleted, drop the input."""
        self._write(_SETTLE_WITH_NOTICE, row=item.id, notice=notice, reason=reason, now=self._now())

    def drop(self, items: Iterable[InboxItem], reason: str) -> None:
        """Settle input that will get no last word. `lastword audit` shows the reason."""
        for item in items:
            self._write(_SET_INPUT, row=item.id, settled_at=self._now(), dropped=scrub(reason))

    # Turns

    def open_turn(self, address: Address, mode: str, *, agent: str, origin: Origin) -> int:
        """Record the start of a turn, and return its id."""
        self.last_turn += 1
        self._write(
            _ADD_TURN,
            id=self.last_turn,
            conversation=str(address),
            delivery=mode,
            started_at=self._now(),
            agent=agent,
            workspace=origin.folder,
            first_turn=origin.first_turn,
            origin=asdict(origin),
        )
        return self.last_turn

    def set_model(self, turn: int, model: str) -> None:
        self._write(_SET_TURN, row=turn, model=model)

    def set_reset_time(self, turn: int, resets_at: float) -> None:
        self._write(_SET_TURN, row=turn, resets_at=to_timestamp(resets_at))

    def set_worker(self, turn: int, worker: str, agent: str) -> None:
        self._write(_SET_TURN, row=turn, worker=worker, agent=agent)

    def increment(self, turn: int, **amounts: int) -> None:
        """Add to the turn's counters. Each keyword names a column."""
        more = {f"more_{name}": amount for name, amount in amounts.items()}
        self._write(_increment_statement(*amounts), row=turn, **more)

    def set_first_timestamp(self, turn: int, column: str) -> None:
        """Set one of the turn's time columns to now, unless it is set already."""
        self._write(_first_timestamp_statement(column), row=turn, now=self._now())

    def close_turn(
        self, turn: int, outcome: str, released_by: str | None, error: str | None
    ) -> None:
        ending = {"outcome": outcome, "released_by": released_by, "error": error and scrub(error)}
        self._write(_SET_TURN, row=turn, ended_at=self._now(), **ending)
        self.add_turn_event(turn, TurnEventKind.ENDED, **ending)

    def add_turn_event(self, turn: int, kind: TurnEventKind, /, **data: Any) -> None:
        """Append an event to the turn's timeline, with secrets masked."""
        self._write(_ADD_EVENT, turn_id=turn, at=self._now(), kind=kind, data=scrub_json(data))

    # Approvals and spending

    def open_approval(
        self, token: str, turn: int, conversation: Address, what: str, asker: Inbound | None
    ) -> None:
        self._write(
            _ADD_APPROVAL,
            token=token,
            turn_id=turn,
            conversation=str(conversation),
            what=scrub(what),
            asked_at=self._now(),
            asked_by=asker and asker.person,
            asker=asker and asker.sender,
        )

    def close_approval(self, token: str, verdict: str, by: Inbound | None) -> None:
        who = {"decided_by": by and by.person, "decider": by and by.sender}
        self._write(_SET_APPROVAL, row=token, verdict=verdict, decided_at=self._now(), **who)

    def add_spending(
        self, day: str, person: str, name: str | None, model: str | None, usage: Usage
    ) -> None:
        row = {"day": day, "person": person, **asdict(usage)}
        self._write(_ADD_SPENDING, name=name, **row)
        if model:
            self._write(_ADD_MODEL_SPENDING, model=model, requests=1, **row)

    async def spending(self, person: str | None, limit: int) -> dict[str, people.Spending]:
        """Return the spending of that person, or for None of the people who have used most."""
        now = self._clock.now()
        return await self.writer.call(
            lambda db: people.spending(db, now, person=person, limit=limit)
        )

    # The outbox

    def add_delivery(self, entry: OutboxEntry) -> None:
        now = self._now()
        row = deliveries.initial_columns(entry) | deliveries.attempt_columns(entry, now)
        self._write(_ADD_DELIVERY, created_at=now, **row)

    def save_delivery(self, entry: OutboxEntry) -> None:
        columns = deliveries.attempt_columns(entry, self._now())
        self._write(_SET_DELIVERY, row=entry.delivery.id, **columns)

    def mark_as_report(self, entry: OutboxEntry, about: Address) -> None:
        """Record that a delivery tells of another chat, so that /forget there deletes it too."""
        self._write(_SET_DELIVERY, row=entry.delivery.id, about=str(about))

    def promote_delivery(self, entry: OutboxEntry) -> None:
        """Record that a progress message has become the turn's final answer."""
        columns = deliveries.intent_columns(entry.delivery)
        self._write(_SET_DELIVERY, row=entry.delivery.id, **columns)

    async def last_final(
        self, conversation: Address, turn: int | None = None
    ) -> OutboxEntry | None:
        """Return the last final answer of a conversation or one of its turns, delivered or not."""
        query = (
            select(DeliveryRow)
            .join(TurnRow, col(TurnRow.id) == DeliveryRow.turn_id)
            .where(TurnRow.conversation == str(conversation), DeliveryRow.intent == Intent.FINAL)
            .where(col(DeliveryRow.parts) != [])
            .order_by(col(TurnRow.id).desc(), col(DeliveryRow.id).desc())
            .limit(1)
        )
        if turn is not None:
            query = query.where(TurnRow.id == turn)
        row = await self.writer.call(lambda db: db.exec(query).first())
        return deliveries.read(row) if row else None

    # Conversations

    def save_conversation(self, conversation: ConversationState) -> None:
        row = _CONVERSATION.dump_python(conversation, exclude={"address"}, warnings=False)
        if conversation.grants:  # A custom agent may name a grant after the whole command.
            row["grants"] = scrub_json(row["grants"])
        self._write(_PUT_CONVERSATION, id=str(conversation.address), **row)

    async def failed_input(self, conversation: Address, turn: int) -> list[Inbound]:
        """Return the copies with which to retry a failed turn, unless it has been retried."""
        return await self.writer.call(lambda db: inbox.failed(db, conversation, turn))

    async def cut_off_by_limit(self, conversation: Address, turn: int) -> inbox.LimitedTurns | None:
        return await self.writer.call(lambda db: inbox.cut_off_by_limit(db, conversation, turn))

    def archive_thread(self, state: ConversationState) -> None:
        """Save the conversation's current thread, so that /resume can return to it."""
        self._write(
            _PUT_ARCHIVED_THREAD, conversation=str(state.address), **asdict(state.as_archived)
        )

    async def find_archived_threads(
        self, address: Address, limit: int, **columns: object
    ) -> list[archived_threads.ArchivedThreadSummary]:
        """Return the chat's archived threads that have these column values, last used first."""
        return await self.writer.call(
            lambda db: archived_threads.find(db, address, limit, **columns)
        )

    async def transcript(self, conversation: ConversationState, turns: int) -> list[Utterance]:
        """Return what was said in the conversation's most recent turns, oldest first.

        The bot's own messages have no source. Failed turns are left out, because their input may be
        what made them fail.
        """
        where = {"address": str(conversation.address), "first": conversation.first_turn}

        def read(db: Session) -> list[Utterance]:
            recent = fetch(db, _RECENT_TURNS, limit=turns, **where)
            return _utterances(db, sorted(turn["id"] for turn in recent))

        return await self.writer.call(read)

    def save_erasure(self, erasure: Erasure) -> None:
        self._write(_PUT_ERASURE, **asdict(erasure))
        self.writer.flush_soon()

    def _now(self) -> str:
        return to_timestamp(self._clock.now())


@cache
def _increment_statement(*columns: str) -> Update:
    return _SET_TURN.values(
        {name: getattr(TurnRow, name) + bindparam(f"more_{name}") for name in columns}
    )


@cache
def _first_timestamp_statement(column: str) -> Update:
    return _SET_TURN.values({column: func.coalesce(getattr(TurnRow, column), bindparam("now"))})


def _utterances(db: Session, turns: Sequence[int]) -> list[Utterance]:
    """Return the input and then the confirmed final answers of each of these turns."""
    if not turns:  # This saves two queries in every new conversation.
        return []
    by_turn: dict[int | None, list[Utterance]] = {turn: [] for turn in turns}
    inputs = select(InboxRow.turn_id, InboxRow.source, InboxRow.sender, TYPED_OR_SPOKEN)
    inputs = inputs.where(col(InboxRow.turn_id).in_(turns)).order_by(col(InboxRow.id))
    for turn, source, sender, text in db.exec(inputs):
        by_turn[turn].append((source, sender, text))
    finals = select(DeliveryRow.turn_id, DeliveryRow.text).where(
        col(DeliveryRow.turn_id).in_(turns),
        DeliveryRow.intent == Intent.FINAL,
        DeliveryRow.state == State.CONFIRMED,
    )
    for turn, text in db.exec(finals.order_by(col(DeliveryRow.id))):
        by_turn[turn].append((None, None, text))
    return [utterance for of_turn in by_turn.values() for utterance in of_turn]
