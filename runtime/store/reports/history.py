"""Looks up past and open turns, for `lastword turns` and the inspection page."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, case, exists, func
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import Select

from ...utils.clock import from_timestamp, to_timestamp
from ...utils.errors import LastwordError
from ...utils.home import Home
from .. import search
from ..connection import open_database
from ..memos import STARTED_AT, stored_memos
from ..query_helpers import NO_QUESTION, among, json_at
from ..schema import require_current
from ..tables import ConversationRow, DeliveryRow, InboxRow, TurnEventRow, TurnRow
from ..timeline import TurnEventKind
from .stats import turn_cost

OUTCOMES = ("answered", "silent", "stopped", "failed", "open")
LAST_ID = 2**63 - 1
_PREVIEW_CHARS = 300
_AFTERMATH_S = 1  # a notice that the end of a turn causes is queued just after that end
_TURNS_BACK = 200  # how far to look for the message that an edit or a reaction is on
INPUT_PREVIEW = func.substr(
    func.coalesce(
        case((col(InboxRow.kind) == "command", "/"), else_="") + func.nullif(InboxRow.text, ""),
        json_at(InboxRow.details, "$.attachments[0].transcript"),
        json_at(InboxRow.details, "$.attachments[0].name"),
        "",
    ),
    1,
    _PREVIEW_CHARS,
)


@dataclass(frozen=True, slots=True)
class Filter:
    """The conditions that select turns, or inputs without a turn."""

    conversation: str | None = None
    outcome: str | None = None  # one of OUTCOMES
    since: float | None = None
    until: float | None = None
    search: str | None = None  # parts of words, and phrases in quotes, in any order
    below: int | None = None  # an id, for paging
    above: int | None = None
    among: frozenset[int] | None = None
    place: str | None = None  # part of a conversation's address
    channel: str | None = None
    agent: str | None = None
    person: str | None = None  # someone who had input in the turn, as `CHANNEL:ID`
    job: int | None = None  # the job that caused the turn

    @property
    def needs_turn(self) -> bool:
        """Whether the filter tests something that an input without a turn does not have."""
        return bool(self.outcome or self.agent)


@dataclass(frozen=True, slots=True)
class TurnSummary:
    """A turn, with previews of its first input and its last word."""

    turn: TurnRow
    sender: str | None
    input: str | None
    last_word: str | None
    gist: str | None  # the input's text, or else a voice note's words or a file's name
    formatted: bool | None  # whether that text is Markdown
    forwarded_from: str | None

    @property
    def entry(self) -> int:
        """Its number in the search index."""
        return self.turn.id

    def as_json(self) -> dict[str, Any]:
        previews = {"sender": self.sender, "input": self.input, "last_word": self.last_word}
        return fields(self.turn) | previews


@dataclass(frozen=True, slots=True)
class TurnDetail:
    """Every record of one turn. `inputs` includes input that it saw but left to a later turn."""

    turn: TurnRow
    inputs: tuple[InboxRow, ...]
    deliveries: tuple[DeliveryRow, ...]
    events: tuple[TurnEventRow, ...]
    bot_runs: bool
    read_at: float

    @property
    def until(self) -> float:
        """The time up to which unfinished work has run: now, or the last event if no bot runs."""
        last = from_timestamp(self.events[-1].at if self.events else self.turn.started_at)
        return max(last, self.read_at) if self.bot_runs else last

    @property
    def cost_usd(self) -> float | None:
        """What the API would charge for the turn, or None if it has no tokens or no known price."""
        return turn_cost(fields(self.turn)) or None

    def events_of(self, *kinds: TurnEventKind) -> list[TurnEventRow]:
        return [event for event in self.events if event.kind in kinds]

    @property
    def attempts(self) -> list[dict[str, Any]]:
        """The data of each attempt to send something to the channel."""
        return [event.data for event in self.events_of(TurnEventKind.ATTEMPT)]

    def as_json(self) -> dict[str, Any]:
        return {
            "turn": fields(self.turn),
            "inputs": [fields(row) for row in self.inputs],
            "deliveries": [fields(row) for row in self.deliveries],
            "events": [fields(row) for row in self.events],
        }


class History:
    """Queries the turns in a database. It keeps no connection open, so any thread may use it."""

    def __init__(self, path: Path) -> None:
        require_current(path)
        self.path = path

    def bot_runs(self) -> bool:
        """Return whether a bot is running on this very file, and not on the original of a copy."""
        home = Home(self.path.resolve().parent)
        return home.database == self.path.resolve() and home.has_bot()

    def bot_started_at(self) -> str:
        """Return the timestamp of the bot's last start, or "" if none is recorded."""
        return str(stored_memos(self.path, STARTED_AT).get(STARTED_AT) or "")

    def turns(self, wanted: Filter | None = None, *, limit: int | None = 20) -> list[TurnSummary]:
        """Return the turns that match the filter, newest first."""
        inputs = select(InboxRow).where(InboxRow.turn_id == TurnRow.id).order_by(col(InboxRow.id))
        last_word = (
            select(func.substr(DeliveryRow.text, 1, _PREVIEW_CHARS))
            .where(DeliveryRow.turn_id == TurnRow.id, DeliveryRow.action == "send")
            .where(col(DeliveryRow.intent).in_(["final", "notice"]))
            .where(NO_QUESTION)
            .order_by(col(DeliveryRow.id).desc())
        )
        sender = inputs.with_only_columns(func.coalesce(InboxRow.sender, InboxRow.source))
        text = inputs.with_only_columns(func.substr(InboxRow.text, 1, _PREVIEW_CHARS))
        paths = ("$.formatted", "$.meta.forwarded_from")
        more = (INPUT_PREVIEW, *(json_at(InboxRow.details, path) for path in paths))
        previews = (sender, text, last_word, *map(inputs.with_only_columns, more))
        query: Select[*tuple[Any, ...]] = Select(
            TurnRow, *(preview.limit(1).scalar_subquery() for preview in previews)
        )
        with open_database(self.path) as db:
            conditions = _matching(db, wanted or Filter(), limit)
            found = db.exec(query.where(*conditions).order_by(col(TurnRow.id).desc()).limit(limit))
            return [TurnSummary(*row) for row in found]

    def count(self, wanted: Filter, *, searched: int) -> int:
        """Count the turns that match the filter. A search stops counting at `searched`."""
        with open_database(self.path) as db:
            conditions = _matching(db, wanted, searched)
            return db.exec(select(func.count()).select_from(TurnRow).where(*conditions)).one()

    def follow(self, wanted: Filter, *, limit: int = 20) -> Iterator[list[TurnSummary]]:
        """Yield the latest turns, oldest first, and then those that opened or ended since."""
        newest = max(self._ids(Filter(), limit=1), default=0)
        watched = self._ids(Filter(outcome="open"))
        shown_open: frozenset[int] = frozenset()
        found = self.turns(replace(wanted, below=newest + 1), limit=limit)
        watched -= {summary.turn.id for summary in found if summary.turn.ended_at}
        while True:
            yield [
                summary
                for summary in reversed(found)
                if summary.turn.ended_at or summary.turn.id not in shown_open
            ]
            shown_open = frozenset(
                summary.turn.id for summary in found if not summary.turn.ended_at
            )
            watched |= shown_open | self._ids(Filter(above=newest))
            newest = max([newest, *watched])
            still_open = self._ids(Filter(outcome="open"))
            found = self.turns(replace(wanted, among=watched), limit=None)
            watched = (watched & still_open) - {
                summary.turn.id for summary in found if summary.turn.ended_at
            }

    def turn_detail(self, turn_id: int) -> TurnDetail:
        with open_database(self.path) as db:
            turn = db.get(TurnRow, turn_id) if 0 <= turn_id <= LAST_ID else None
            if not turn:
                raise UnknownTurn(f"There is no turn {turn_id}. `lastword turns` lists them.")
            events = db.exec(select(TurnEventRow).filter_by(turn_id=turn_id)).all()
            deliveries = db.exec(select(DeliveryRow).filter_by(turn_id=turn_id)).all()
            handed = [
                event.data.get("inbox_id") for event in events if event.kind == TurnEventKind.INPUT
            ]
            belongs = col(InboxRow.turn_id) == turn_id
            inputs = db.exec(select(InboxRow).where(belongs | col(InboxRow.id).in_(handed)))
            rows = _in_order(inputs.all()), _in_order(deliveries), _in_order(events)
        return TurnDetail(turn, *rows, self.bot_runs(), time.time())

    def neighbours(self, turn: TurnRow) -> tuple[int | None, int | None]:
        """Return the ids of the turns before and after this one in its conversation."""
        after = select(func.min(TurnRow.id)).where(
            TurnRow.conversation == turn.conversation, TurnRow.id > turn.id
        )
        before = self._ids(Filter(turn.conversation, below=turn.id), limit=1)
        with open_database(self.path) as db:
            return max(before, default=None), db.exec(after).one()

    def earlier_messages(
        self, turn: TurnRow, message_ids: Collection[str]
    ) -> list[InboxRow | DeliveryRow]:
        """Return the messages with these ids from the conversation's recent turns."""
        if not message_ids:
            return []
        turns = self._ids(Filter(turn.conversation, below=turn.id), limit=_TURNS_BACK)
        received = select(InboxRow).where(
            among(InboxRow.turn_id, turns),
            json_at(InboxRow.details, "$.message_id").in_(message_ids),
        )
        sent = select(DeliveryRow).where(
            among(DeliveryRow.turn_id, turns),
            DeliveryRow.target == turn.conversation,
            DeliveryRow.action == "send",
        )
        with open_database(self.path) as db:
            deliveries = [row for row in db.exec(sent) if set(message_ids) & set(row.message_ids)]
            return [*_in_order(db.exec(received).all()), *deliveries]

    def said_during(self, turn: TurnRow) -> tuple[list[InboxRow], list[DeliveryRow]]:
        """Return what was said while the turn was open, but belongs to no turn.

        That is each notice in or about its chat, and each command or message that got a notice.
        Input that was queued for a later turn is included, since its receipt is such a notice.
        """
        chat = turn.conversation
        here = (col(DeliveryRow.target) == chat) | (col(DeliveryRow.about) == chat)
        with open_database(self.path) as db:
            notices = _during(db, turn, DeliveryRow, DeliveryRow.created_at)
            notices = notices.where(col(DeliveryRow.turn_id).is_(None))
            sent = db.exec(notices.where(here, DeliveryRow.action == "send")).all()
            own = select(DeliveryRow.id).where(DeliveryRow.turn_id == turn.id)
            received = _during(db, turn, InboxRow, InboxRow.received_at)
            answered = received.where(
                col(InboxRow.turn_id).is_(None),
                among(InboxRow.reply_id, [*(row.id for row in sent), *db.exec(own)]),
                col(InboxRow.kind).in_(["message", "command"]),
            )
            is_queued = json_at(InboxRow.details, "$.queued") == 1
            queued = received.where(InboxRow.conversation == chat, is_queued)
            return [*db.exec(answered), *db.exec(queued)], [*sent]

    def searched_fields(self, entries: Collection[int]) -> dict[int, list[str]]:
        """Return the texts that a search reads, by a turn's id or minus an input's."""
        with open_database(self.path) as db:
            return search.fields_of(db, entries)

    def has_open_plan(self, turn: TurnRow) -> bool:
        """Return whether the turn wrote a plan that still waits for Go ahead or Drop."""
        plan = select(json_at(ConversationRow.plan, "$.turn"))
        with open_database(self.path) as db:
            return db.exec(plan.where(ConversationRow.id == turn.conversation)).first() == turn.id

    def has_conversation(self, address: str) -> bool:
        return bool(self._ids(Filter(address), limit=1))

    def input(self, number: int) -> InboxRow | None:
        with open_database(self.path) as db:
            return db.get(InboxRow, number) if number <= LAST_ID else None

    def delivery(self, number: int) -> DeliveryRow | None:
        with open_database(self.path) as db:
            return db.get(DeliveryRow, number) if number <= LAST_ID else None

    def _ids(self, wanted: Filter, limit: int | None = None) -> frozenset[int]:
        query = select(TurnRow.id).where(*_conditions(wanted)).order_by(col(TurnRow.id).desc())
        with open_database(self.path) as db:
            return frozenset(db.exec(query.limit(limit)))


class UnknownTurn(LastwordError):
    """The turn never existed, or has been pruned."""


def _matching(db: Session, wanted: Filter, limit: int | None) -> list[ColumnElement[bool]]:
    """Return the SQL conditions for the whole filter, including its search."""
    if not wanted.search:
        return [*_conditions(wanted)]
    if wanted.among is not None:
        return [*_conditions(wanted), search.turn_matches(wanted.search)]

    def conditions_for(entry: search.Entry) -> list[ColumnElement[bool]]:
        return [select(TurnRow.id).where(TurnRow.id == entry, *_conditions(wanted)).exists()]

    return [
        among(
            TurnRow.id,
            search.find(db, wanted.search, turns=True, conditions_for=conditions_for, limit=limit),
        )
    ]


def conversation_conditions(conversation: Any, wanted: Filter) -> Iterator[ColumnElement[bool]]:
    """Yield the SQL conditions that the filter puts on a column of conversation addresses."""
    if wanted.conversation:
        yield conversation == wanted.conversation
    if wanted.place:
        yield func.instr(func.lower(conversation), func.lower(wanted.place)) > 0
    if wanted.channel:
        yield func.instr(conversation, f"{wanted.channel}:") == 1


def _conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    """Yield the SQL conditions for the filter, except for its search."""
    turn, started = col(TurnRow.id), col(TurnRow.started_at)
    yield from conversation_conditions(TurnRow.conversation, wanted)
    if wanted.agent:
        yield func.coalesce(TurnRow.agent, "unknown") == wanted.agent
    if wanted.person:
        yield exists().where(col(InboxRow.turn_id) == turn, col(InboxRow.person) == wanted.person)
    if wanted.job:
        yield exists().where(col(InboxRow.turn_id) == turn, col(InboxRow.job) == wanted.job)
    if wanted.outcome == "open":
        yield col(TurnRow.outcome).is_(None)
    elif wanted.outcome:
        yield col(TurnRow.outcome) == wanted.outcome
    # Times become ids, which rise with time, so that every filter is one range of one index.
    ids = select(turn).correlate(None).limit(1)
    if wanted.since is not None:
        first = ids.where(started >= to_timestamp(wanted.since)).order_by(started, turn)
        yield turn >= first.scalar_subquery()
    if wanted.until is not None:
        last = ids.where(started < to_timestamp(wanted.until)).order_by(started.desc(), turn.desc())
        yield turn <= last.scalar_subquery()
    if wanted.below is not None:
        yield turn < wanted.below
    if wanted.above is not None:
        yield turn > wanted.above
    if wanted.among is not None:
        yield turn.in_(wanted.among)


def _during(db: Session, turn: TurnRow, table: Any, written_at: Any) -> Any:
    """Select the rows that were written while this turn was open.

    Their times have no index, but ids rise with time. So the search for the first and the last id
    starts at one of the turn's own rows.
    """
    ids = select(table.id).limit(1)
    own = db.exec(ids.where(table.turn_id == turn.id).order_by(table.id)).first()
    earlier = ids.where(table.id <= (own or LAST_ID), written_at < turn.started_at)
    before = db.exec(earlier.order_by(table.id.desc())).first() or 0
    rows = select(table).where(table.id > before)
    if turn.ended_at:
        end = to_timestamp(from_timestamp(turn.ended_at) + _AFTERMATH_S)
        later = ids.where(table.id > before, written_at > end).order_by(table.id)
        rows = rows.where(table.id < (db.exec(later).first() or LAST_ID))
    return rows


def _in_order(rows: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(sorted(rows, key=lambda row: row.id))


def fields(row: TurnRow | InboxRow | DeliveryRow | TurnEventRow) -> dict[str, Any]:
    """Return a row as a dict in the order of its columns, which `model_dump` does not keep."""
    return {name: getattr(row, name) for name in type(row).model_fields}
