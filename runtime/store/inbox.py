"""The inbox table: what the bot and `lastword notify` both write."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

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
from .query_helpers import UNANSWERED
from .records import ArchivedThread, InboxItem
from .schema import migrate
from .tables import ArchivedThreadRow, InboxRow, TurnRow

log = logging.getLogger(__name__)

FULL = f"{limits.WAITING_EVENTS} events of this source are waiting already. Try again later."
UNREADABLE = "its row could not be read"
RETRY_KEY = "again:"  # before the key of input that is given once more, to another agent

_INBOUND = TypeAdapter(Inbound)
_ORIGIN = TypeAdapter(Origin)
# The fields of `Inbound` that have a column. Its address has too; the rest are in `details`.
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


def columns(inbound: Inbound) -> dict[str, Any]:
    """Secrets are masked before an event is cut, so that a cut cannot leave half of one."""
    details = _INBOUND.dump_python(inbound, exclude={"conversation", "meta"}, warnings=False)
    details = scrub_json(details | {"meta": dict(inbound.meta)})
    row = {name: details.pop(name) for name in _FIELDS}
    if inbound.kind is Kind.EVENT and (extra := len(row["text"]) - limits.EVENT_CHARS) > 0:
        row["text"] = f"{row['text'][: limits.EVENT_CHARS]}\n[cut: {extra:,} more characters]"
    return row | {"conversation": str(inbound.conversation), "details": details}


def put(db: Session, rows: Sequence[dict[str, Any]], now: str) -> bool:
    """Drops repeats. False if too many events of one source are waiting."""
    for row in rows:
        if row["kind"] == Kind.EVENT and not _has_room(db, row):
            return False
        driver(db).execute(*prepare(ADD, row | {"received_at": now}))
    return True


def unsettled(db: Session, after: int, now: str) -> list[InboxItem]:
    """Input that cannot be read is dropped, so that it holds up no other."""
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
            handed, restored = bool(row["handed_at"]), bool(row["restored"])
            items.append(
                InboxItem(row["id"], inbound, row["turn_id"], handed=handed, restored=restored)
            )
            with suppress(ValueError, TypeError):
                items[-1].received_at = from_timestamp(row["received_at"])
            origin = inbound.origin
            if origin and (
                left := db.get(ArchivedThreadRow, (row["conversation"], origin.first_turn))
            ):
                items[-1].earlier = ArchivedThread(**left.model_dump(exclude={"conversation"}))
    return items


def failed(db: Session, conversation: Address, turn: int) -> list[Inbound]:
    """Return the input that a turn failed to answer, with its origin, unless it was retried."""
    rows = [*fetch(db, _FAILED, conversation=str(conversation), turn=turn)]
    origin = read_origin(db.exec(select(TurnRow.origin).where(TurnRow.id == turn)).first())
    return [
        replace(_inbound(row), origin=origin, permission=None)
        for row in rows
        if not any(fetch(db, _KNOWN, key=RETRY_KEY + row["key"]))
    ]


def read_origin(stored: object) -> Origin | None:
    try:
        return _ORIGIN.validate_python(stored)
    except ValueError:
        return None


def rate_limit_key(given: Inbound | InboxRow) -> str | None:
    """What the hourly cap counts it under. One person's repeating jobs are like one source."""
    if given.kind == Kind.JOB and not given.addressed:
        return f"jobs:{given.person}"
    return given.source if given.kind == Kind.EVENT else None


def put_from_outside(path: Path, inbound: Inbound, now: float) -> None:
    """For another process, whether the bot is up or not. `Home.ring` then tells the bot."""
    migrate(path)
    with open_database(path, write=True) as db, transaction(db):
        if not put(db, [columns(inbound)], to_timestamp(now)):
            raise InboxFull(FULL)


def _has_room(db: Session, event: dict[str, Any]) -> bool:
    """A repeat needs none."""
    [waiting] = fetch(db, _WAITING_EVENTS, **event)
    return waiting["events"] < limits.WAITING_EVENTS or any(fetch(db, _KNOWN, **event))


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
