"""Reads past and open turns, whether or not the bot is running."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, case, exists, func
from sqlmodel import Session, col, select
from sqlmodel.sql.expression import Select

from ...utils.clock import from_timestamp, to_timestamp
from ...utils.errors import LastwordError
from ...utils.home import Home
from .. import search
from ..connection import open_database
from ..query_helpers import NO_QUESTION, among, json_at
from ..schema import require_current
from ..tables import BackgroundRow, DeliveryRow, InboxRow, JobRow, TurnEventRow, TurnRow
from ..timeline import TurnEventKind

JobTable = TypeVar("JobTable", bound=JobRow | BackgroundRow)

OUTCOMES = ("answered", "silent", "stopped", "failed", "open")
LAST_ID = 2**63 - 1
_PREVIEW_CHARS = 300
_TURNS_BACK = 200  # how far to look for the message that an edit or a reaction is on
GIST = func.substr(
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
    conversation: str | None = None
    outcome: str | None = None  # one of OUTCOMES
    since: float | None = None
    until: float | None = None
    search: str | None = None  # words, or parts of words, in any order and any case
    below: int | None = None  # an id, for paging
    above: int | None = None
    among: frozenset[int] | None = None
    place: str | None = None  # part of a conversation's address
    channel: str | None = None
    agent: str | None = None
    person: str | None = None  # who had input in it, as `CHANNEL:ID`
    job: int | None = None  # that fired

    @property
    def needs_turn(self) -> bool:
        """Whether it asks for something that only a turn has."""
        return bool(self.outcome or self.agent)


@dataclass(frozen=True, slots=True)
class TurnSummary:
    """A turn, with the start of its first input and of its last word."""

    turn: TurnRow
    sender: str | None
    input: str | None
    last_word: str | None
    gist: str | None  # the input as a person would know it: a voice note's words, or a file's name

    def as_json(self) -> dict[str, Any]:
        said = {"sender": self.sender, "input": self.input, "last_word": self.last_word}
        return fields(self.turn) | said


@dataclass(frozen=True, slots=True)
class TurnDetail:
    """All that is known of one turn. `inputs` includes what it saw and left to a later turn."""

    turn: TurnRow
    inputs: tuple[InboxRow, ...]
    deliveries: tuple[DeliveryRow, ...]
    events: tuple[TurnEventRow, ...]
    bot_runs: bool
    read_at: float

    @property
    def until(self) -> float:
        """How far what is unfinished has come. With no bot, that is its last record."""
        last = from_timestamp(self.events[-1].at if self.events else self.turn.started_at)
        return max(last, self.read_at) if self.bot_runs else last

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
    """Holds nothing open between calls, so any thread may use it."""

    def __init__(self, path: Path) -> None:
        require_current(path)
        self.path = path

    def bot_runs(self) -> bool:
        """On this very database, and not on one of which this is a copy."""
        home = Home(self.path.resolve().parent)
        return home.database == self.path.resolve() and home.has_bot()

    def turns(self, wanted: Filter | None = None, *, limit: int | None = 20) -> list[TurnSummary]:
        """Newest first."""
        asked = select(InboxRow).where(InboxRow.turn_id == TurnRow.id).order_by(col(InboxRow.id))
        last_word = (
            select(func.substr(DeliveryRow.text, 1, _PREVIEW_CHARS))
            .where(DeliveryRow.turn_id == TurnRow.id, DeliveryRow.action == "send")
            .where(col(DeliveryRow.intent).in_(["final", "notice"]))
            .where(NO_QUESTION)
            .order_by(col(DeliveryRow.id).desc())
        )
        sender = asked.with_only_columns(func.coalesce(InboxRow.sender, InboxRow.source))
        text = asked.with_only_columns(func.substr(InboxRow.text, 1, _PREVIEW_CHARS))
        previews = (sender, text, last_word, asked.with_only_columns(GIST))
        query: Select[*tuple[Any, ...]] = Select(
            TurnRow, *(each.limit(1).scalar_subquery() for each in previews)
        )
        with open_database(self.path) as db:
            these = _chosen(db, wanted or Filter(), limit)
            found = db.exec(query.where(*these).order_by(col(TurnRow.id).desc()).limit(limit))
            return [TurnSummary(*row) for row in found]

    def count(self, wanted: Filter, *, searched: int) -> int:
        """A search stops counting at `searched`."""
        with open_database(self.path) as db:
            these = _chosen(db, wanted, searched)
            return db.exec(select(func.count()).select_from(TurnRow).where(*these)).one()

    def follow(self, wanted: Filter, *, limit: int = 20) -> Iterator[list[TurnSummary]]:
        """The latest turns, oldest first. Each later step gives those that have opened or ended."""
        newest = max(self._ids(Filter(), limit=1), default=0)
        watched = self._ids(Filter(outcome="open"))
        shown_open: frozenset[int] = frozenset()
        found = self.turns(replace(wanted, below=newest + 1), limit=limit)
        watched -= {each.turn.id for each in found if each.turn.ended_at}
        while True:
            yield [s for s in reversed(found) if s.turn.ended_at or s.turn.id not in shown_open]
            shown_open = frozenset(each.turn.id for each in found if not each.turn.ended_at)
            watched |= shown_open | self._ids(Filter(above=newest))
            newest = max([newest, *watched])
            still_open = self._ids(Filter(outcome="open"))
            found = self.turns(replace(wanted, among=watched), limit=None)
            watched = (watched & still_open) - {s.turn.id for s in found if s.turn.ended_at}

    def turn_detail(self, turn_id: int) -> TurnDetail:
        with open_database(self.path) as db:
            turn = db.get(TurnRow, turn_id) if 0 <= turn_id <= LAST_ID else None
            if not turn:
                raise UnknownTurn(f"There is no turn {turn_id}. `lastword turns` lists them.")
            events = db.exec(select(TurnEventRow).filter_by(turn_id=turn_id)).all()
            deliveries = db.exec(select(DeliveryRow).filter_by(turn_id=turn_id)).all()
            handed = [
                each.data.get("inbox_id") for each in events if each.kind == TurnEventKind.INPUT
            ]
            its_own = col(InboxRow.turn_id) == turn_id
            inputs = db.exec(select(InboxRow).where(its_own | col(InboxRow.id).in_(handed)))
            rows = _in_order(inputs.all()), _in_order(deliveries), _in_order(events)
        return TurnDetail(turn, *rows, self.bot_runs(), time.time())

    def neighbours(self, turn: TurnRow) -> tuple[int | None, int | None]:
        """The turns before and after it in its conversation."""
        after = select(func.min(TurnRow.id)).where(
            TurnRow.conversation == turn.conversation, TurnRow.id > turn.id
        )
        before = self._ids(Filter(turn.conversation, below=turn.id), limit=1)
        with open_database(self.path) as db:
            return max(before, default=None), db.exec(after).one()

    def earlier_messages(
        self, turn: TurnRow, message_ids: Collection[str]
    ) -> list[InboxRow | DeliveryRow]:
        """Those that the latest turns before this one heard or sent in its conversation."""
        if not message_ids:
            return []
        turns = self._ids(Filter(turn.conversation, below=turn.id), limit=_TURNS_BACK)
        heard = select(InboxRow).where(
            among(InboxRow.turn_id, turns),
            json_at(InboxRow.details, "$.message_id").in_(message_ids),
        )
        sent = select(DeliveryRow).where(
            among(DeliveryRow.turn_id, turns),
            DeliveryRow.target == turn.conversation,
            DeliveryRow.action == "send",
        )
        with open_database(self.path) as db:
            ours = [row for row in db.exec(sent) if set(message_ids) & set(row.message_ids)]
            return [*_in_order(db.exec(heard).all()), *ours]

    def jobs(self, table: type[JobTable], *, ended: int) -> list[JobTable]:
        """Return all pending jobs or background commands, and then the last `ended` of the rest."""
        rows = select(table).order_by(col(table.id).desc())
        is_open = col(table.ended_at).is_(None)
        with open_database(self.path) as db:
            return [*db.exec(rows.where(is_open)), *db.exec(rows.where(~is_open).limit(ended))]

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
    """It never was, or has been pruned."""


def _chosen(db: Session, wanted: Filter, limit: int | None) -> list[ColumnElement[bool]]:
    if not wanted.search:
        return [*_conditions(wanted)]
    if wanted.among is not None:
        return [*_conditions(wanted), search.turn_holds(wanted.search)]

    def fits(entry: search.Entry) -> list[ColumnElement[bool]]:
        return [select(TurnRow.id).where(TurnRow.id == entry, *_conditions(wanted)).exists()]

    return [among(TurnRow.id, search.find(db, wanted.search, turns=True, fits=fits, limit=limit))]


def in_place(conversation: Any, wanted: Filter) -> Iterator[ColumnElement[bool]]:
    if wanted.conversation:
        yield conversation == wanted.conversation
    if wanted.place:
        yield func.instr(func.lower(conversation), func.lower(wanted.place)) > 0
    if wanted.channel:
        yield func.instr(conversation, f"{wanted.channel}:") == 1


def _conditions(wanted: Filter) -> Iterator[ColumnElement[bool]]:
    """All but the search."""
    turn, started = col(TurnRow.id), col(TurnRow.started_at)
    yield from in_place(TurnRow.conversation, wanted)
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


def _in_order(rows: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(sorted(rows, key=lambda row: row.id))


def fields(row: TurnRow | InboxRow | DeliveryRow | TurnEventRow) -> dict[str, Any]:
    """In the table's order, which `model_dump` does not keep."""
    return {name: getattr(row, name) for name in type(row).model_fields}
