"""Reads and writes the `inbox` table, for both the bot and `lastword notify`."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import bindparam, func
from sqlalchemy.dialects.sqlite import insert
from sqlmodel import Session, col, select, update

from ..types.messages import Address, Inbound, Kind, Origin
from ..utils import limits
from ..utils.clock import from_timestamp, to_timestamp
from ..utils.errors import InboxFull
from ..utils.secrets import scrub_json
from .connection import driver, open_database, transaction
from .prepared import fetch, prepare
from .query_helpers import IS_RETRY, UNANSWERED
from .records import ArchivedThread, InboxItem
from .schema import migrate
from .tables import ArchivedThreadRow, InboxRow, JobRow, TurnRow

log = logging.getLogger(__name__)

FULL = f"{limits.WAITING_EVENTS} events of this source are waiting already. Try again later."
UNREADABLE = "its row could not be read"
RETRY_KEY = "again:"  # the prefix for the key of input that is retried

_INBOUND = TypeAdapter(Inbound)
_ORIGIN = TypeAdapter(Origin)
# These fields of `Inbound` have their own columns, as does its address. The rest go in `details`.
_FIELDS = ("key", "source", "kind", "sender", "text", "addressed", "person", "workspace", "job")
ADD = insert(InboxRow).on_conflict_do_nothing(index_elements=[col(InboxRow.key)])
_KNOWN = select(InboxRow.id).where(InboxRow.key == bindparam("key"))
_WAITING_EVENTS = select(func.count().label("events")).where(
    UNANSWERED,
    InboxRow.kind == Kind.EVENT,
    InboxRow.conversation == bindparam("conversation"),
    InboxRow.source == bindparam("source"),
)
_UNSETTLED = (
    select(InboxRow).where(UNANSWERED, InboxRow.id > bindparam("after")).order_by(col(InboxRow.id))
)
_FAILED = (
    select(InboxRow)
    .join(TurnRow, col(TurnRow.id) == InboxRow.turn_id)
    .where(TurnRow.id == bindparam("turn"), TurnRow.outcome == "failed")
    .where(InboxRow.conversation == bindparam("conversation"))
    .order_by(col(InboxRow.id))
)


class LimitedTurns(NamedTuple):
    resets_at: float
    inputs: dict[int, list[Inbound]]  # by turn, oldest first, as `failed` returns them


def columns(inbound: Inbound) -> dict[str, Any]:
    """Return the row for an input, with secrets masked and a long event truncated.

    Masking comes first, so that the cut cannot leave half of a secret.
    """
    details = _INBOUND.dump_python(inbound, exclude={"conversation", "meta"}, warnings=False)
    details = scrub_json(details | {"meta": dict(inbound.meta)})
    row = {name: details.pop(name) for name in _FIELDS}
    if inbound.kind is Kind.EVENT and (extra := len(row["text"]) - limits.EVENT_CHARS) > 0:
        row["text"] = f"{row['text'][: limits.EVENT_CHARS]}\n[cut: {extra:,} more characters]"
    return row | {"conversation": str(inbound.conversation), "details": details}


def put(db: Session, rows: Sequence[dict[str, Any]], now: str) -> bool:
    """Insert input rows, skipping duplicates. Return False if an event's source is at its limit."""
    for row in rows:
        if row["kind"] == Kind.EVENT and not _has_room(db, row):
            return False
        driver(db).execute(*prepare(ADD, row | {"received_at": now}))
    return True


def unsettled(db: Session, after: int, now: str) -> list[InboxItem]:
    """Return the input with an id above `after` that has not had its last word.

    A row that cannot be read is dropped, so that it does not hold up the others.
    """
    items = []
    for row in fetch(db, _UNSETTLED, after=after):
        try:
            inbound = _inbound(row)
        except ValueError:
            log.error("Dropped input %d for %r: %s.", row["id"], row["conversation"], UNREADABLE)
            db.exec(
                update(InboxRow).filter_by(id=row["id"]).values(settled_at=now, dropped=UNREADABLE)
            )
        else:
            items.append(_item(db, row, inbound))
    return items


def failed(db: Session, conversation: Address, turn: int) -> list[Inbound]:
    """Return the copies with which to retry a failed turn's input, unless it was retried."""
    rows = [*fetch(db, _FAILED, conversation=str(conversation), turn=turn)]
    origin = read_origin(db.exec(select(TurnRow.origin).where(TurnRow.id == turn)).first())
    copies = as_retries([_inbound(row) for row in rows], origin)
    return [copy for copy in copies if not any(fetch(db, _KNOWN, key=copy.key))]


def as_retries(inputs: Sequence[Inbound], origin: Origin | None) -> list[Inbound]:
    """Return the copies with which a failed turn's input is tried again, where it was asked.

    The copies have fixed keys, so the inbox takes each only once, whoever submits it.
    """
    return [
        replace(
            inbound,
            key=RETRY_KEY + inbound.key,
            repeats=inputs[0].request,
            origin=origin,
            permission=None,
            retries=0,
        )
        for inbound in inputs
    ]


def cut_off_by_limit(db: Session, conversation: Address, turn: int) -> LimitedTurns | None:
    """Return what can be continued if that turn met a limit whose reset is known.

    That includes the other turns which the same limit has ended since the model last answered
    there, unless they have had a retry already.
    """
    here = TurnRow.conversation == str(conversation)
    if not (
        resets_at := db.exec(select(TurnRow.resets_at).where(here, TurnRow.id == turn)).first()
    ):
        return None
    answered = select(func.max(TurnRow.id)).where(here, TurnRow.outcome == "answered")
    had_retry = select(JobRow.id).where(JobRow.turn_id == TurnRow.id, IS_RETRY).exists()
    is_untouched = (col(TurnRow.id) > (db.exec(answered).one() or 0)) & ~had_retry
    query = select(TurnRow.id).where(
        here, TurnRow.resets_at == resets_at, (col(TurnRow.id) == turn) | is_untouched
    )
    turns = db.exec(query.order_by(col(TurnRow.id))).all()
    return LimitedTurns(
        from_timestamp(resets_at), {id: failed(db, conversation, id) for id in turns}
    )


def read_origin(stored: object) -> Origin | None:
    """Return the origin that a JSON column holds, or None if it is missing or damaged."""
    try:
        return _ORIGIN.validate_python(stored)
    except ValueError:
        return None


def earlier_keys(inbound: Inbound) -> Iterator[str]:
    """Yield the key of each earlier try of this input."""
    key = inbound.key
    while key.startswith(RETRY_KEY):
        yield (key := key.removeprefix(RETRY_KEY))


def rate_limit_key(inbound: Inbound | InboxRow) -> str | None:
    """Return the source under which the hourly rate limit counts an input, if it is limited.

    All of one person's repeating jobs count as one source.
    """
    if inbound.kind == Kind.JOB and not inbound.addressed:
        return f"jobs:{inbound.person}"
    return inbound.source if inbound.kind == Kind.EVENT else None


def put_from_outside(path: Path, inbound: Inbound, now: float) -> None:
    """Add input from another process, whether or not the bot is running.

    Call `Home.wake_bot` afterwards, so that a running bot reads it at once.
    """
    migrate(path)
    with open_database(path, write=True) as db, transaction(db):
        if not put(db, [columns(inbound)], to_timestamp(now)):
            raise InboxFull(FULL)


def _has_room(db: Session, event: dict[str, Any]) -> bool:
    """Return whether the event's source is under its limit. A duplicate always fits."""
    [waiting] = fetch(db, _WAITING_EVENTS, **event)
    return waiting["events"] < limits.WAITING_EVENTS or any(fetch(db, _KNOWN, **event))


def _item(db: Session, row: dict[str, Any], inbound: Inbound) -> InboxItem:
    handed, restored = bool(row["handed_at"]), bool(row["restored"])
    item = InboxItem(row["id"], inbound, row["turn_id"], handed=handed, restored=restored)
    with suppress(ValueError, TypeError):
        item.received_at = from_timestamp(row["received_at"])
    if origin := inbound.origin:
        thread = db.get(ArchivedThreadRow, (row["conversation"], origin.first_turn))
        if thread:
            item.origin_thread = ArchivedThread(**thread.model_dump(exclude={"conversation"}))
    return item


def _inbound(row: dict[str, Any]) -> Inbound:
    fields = {name: row[name] for name in _FIELDS}
    fields["conversation"] = Address.parse(row["conversation"])
    if row["details"]:  # Broken JSON is read as an empty object.
        with suppress(ValueError, TypeError):
            return _INBOUND.validate_python(row["details"] | fields)
    if row["kind"] == Kind.PRESS:
        raise ValueError("a press is nothing without its details")
    log.warning("The details of input %d cannot be read. Only its text is taken.", row["id"])
    return _INBOUND.validate_python(fields)
