"""The search index. An *entry* is all the text of one turn, or of one input that has no turn.

A turn pays only for a trigger that notes its entry in a queue. The bot later moves what has ended
into an FTS5 table of every three characters in a row, which finds part of a word in any script.
A search reads the entries that are still in the queue from the tables, so it misses nothing.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Integer, LargeBinary, String, case, cast, column, func, table
from sqlmodel import Session, col, delete, insert, select

from .connection import driver, fold, open_database, transaction
from .query_helpers import UNANSWERED, UNSENT, json_at
from .tables import PRUNED, Base, DeliveryRow, InboxRow, SearchQueueRow, TurnRow

_MERGED_PAGES = 200  # in one transaction
_GRAM = 3
_RARE = 2000  # a word too short for the index is looked up in its terms, if it has fewer places

_INDEX = table(
    "search_index",
    column("rowid", Integer),
    column("text", String),
    column("search_index"),  # with `rank`, how FTS5 takes commands
    column("rank"),
)
_TERMS = table("search_terms", column("term", String), column("doc", Integer))
_QUEUED = col(SearchQueueRow.entry)

Entry = ColumnElement[int] | Any  # an expression for a turn's id, or minus an input's
Test = Callable[[Entry], Iterable[ColumnElement[bool]]]


def words_of(search: str) -> list[str]:
    return list(dict.fromkeys(fold(search).split()))


def find(db: Session, search: str, *, turns: bool, fits: Test, limit: int | None) -> list[int]:
    """Ids of the newest turns, or inputs with no turn, that hold every word and pass `fits`."""
    words = words_of(search)

    def newest(entry: Entry, *conditions: ColumnElement[bool]) -> list[int]:
        query = select(entry).where(entry > 0 if turns else entry < 0, *conditions, *fits(entry))
        query = query.order_by(entry.desc() if turns else entry).limit(limit)
        return [abs(each) for each in db.exec(query)]

    indexed = [*_candidates(db, words), _holds(_INDEX.c.text, words)]
    found = newest(_INDEX.c.rowid, *indexed, _INDEX.c.rowid.not_in(select(_QUEUED)))
    found += newest(_QUEUED, _exists(_QUEUED), _holds(_text(_QUEUED), words))
    return sorted(found, reverse=True)[:limit]


def turn_holds(search: str) -> ColumnElement[bool]:
    """Without the index, for a query that has only a few turns to try."""
    return _holds(_text(col(TurnRow.id)), words_of(search))


def _holds(text: ColumnElement[Any], words: list[str]) -> ColumnElement[bool]:
    return func.holds(text, " ".join(words)) == 1


def _candidates(db: Session, words: list[str]) -> Iterable[ColumnElement[bool]]:
    """The index knows which entries have a word's pieces, but not whether they are in a row."""
    pieces = {word[n : n + _GRAM] for word in words for n in range(len(word) - _GRAM + 1)}
    if pieces:
        quoted = ('"{}"'.format(each.replace('"', '""')) for each in sorted(pieces))
        return [_INDEX.c.search_index.match(" ".join(quoted))]
    for word in words:
        starts_with_it = _TERMS.c.term.between(word, word + "\U0010ffff" * _GRAM)
        places = db.exec(select(_TERMS.c.doc).where(starts_with_it).limit(_RARE)).all()
        if len(places) < _RARE:
            return [_INDEX.c.rowid.in_(set(places))]
    return []


def index_batch(database: Path, batch: int = 100) -> bool:
    """Moves one batch from the queue to the index. False if there is no more."""
    with open_database(database, write=True) as db:
        ready = select(_QUEUED).where(~_under_way(_QUEUED)).order_by(_QUEUED.desc()).limit(batch)
        if db.exec(ready).first() is None:
            return False
        driver(db).execute("PRAGMA secure_delete = ON")  # so that a prune leaves no stale copy
        with transaction(db):
            entries = db.exec(ready).all()
            db.exec(delete(_INDEX).where(_INDEX.c.rowid.in_(entries)))
            texts = select(_QUEUED, _text(_QUEUED)).where(_QUEUED.in_(entries), _exists(_QUEUED))
            db.exec(insert(_INDEX).from_select(["rowid", "text"], texts.order_by(_QUEUED)))
            db.exec(delete(SearchQueueRow).where(_QUEUED.in_(entries)))
        return len(entries) == batch


def forget(db: Session, entries: Iterable[int]) -> None:
    """For the transaction that has removed their rows."""
    entries = list(entries)
    db.exec(delete(_INDEX).where(_INDEX.c.rowid.in_(entries)))
    db.exec(delete(SearchQueueRow).where(_QUEUED.in_(entries)))


def purge(db: Session) -> bool:
    """FTS5 keeps the terms of what was removed until it merges. False once it has merged all."""
    with transaction(db) as connection:
        before = connection.total_changes
        db.exec(insert(_INDEX).values(search_index="merge", rank=-_MERGED_PAGES))
        return connection.total_changes - before > 1


def _exists(entry: Entry) -> ColumnElement[bool]:
    its_turn = select(TurnRow.id).where(TurnRow.id == entry)
    its_input = select(InboxRow.id).where(*_is_input(entry))
    return its_turn.exists() | its_input.exists()


def _under_way(entry: Entry) -> ColumnElement[bool]:
    its_turn = select(TurnRow.id).where(TurnRow.id == entry, col(TurnRow.ended_at).is_(None))
    its_input = (
        select(InboxRow.id)
        .outerjoin(DeliveryRow, col(DeliveryRow.id) == InboxRow.reply_id)
        .where(*_is_input(entry))
        .where(UNANSWERED | col(DeliveryRow.id).is_not(None) & UNSENT)
    )
    return its_turn.exists() | its_input.exists()


def _is_input(entry: Entry) -> list[Any]:
    return [InboxRow.id == -entry, col(InboxRow.turn_id).is_(None), InboxRow.kind != PRUNED]


def _text(entry: Entry) -> ColumnElement[str]:
    """Folded, and with room at its end, so that its last character starts a term too."""

    def of(*parts: Any, where: list[Any]) -> Any:
        lines = select(func.group_concat(_joined(*parts), "\n")).where(*where)
        return lines.correlate_except(*own).scalar_subquery()

    tables = Base.metadata.tables
    turn, said, sent = (tables[name].alias() for name in ("turns", "inbox", "deliveries"))
    own = [turn, said, sent]
    slash = case((said.c.kind == "command", "/"), else_="")
    heard = [slash + said.c.text, said.c.sender, said.c.person, said.c.source, said.c.dropped]
    heard += [_each(said.c.details, "$.attachments", "name", "transcript", "problem")]
    heard += [json_at(said.c.details, "$.meta.chat_title")]
    told = [sent.c.text, sent.c.error, _each(sent.c.details, "$.files")]
    of_turn = _joined(
        of(turn.c.conversation, turn.c.error, where=[turn.c.id == entry]),
        of(*heard, where=[said.c.turn_id == entry]),
        of(*told, where=[sent.c.turn_id == entry]),
    )
    of_input = _joined(
        of(said.c.conversation, *heard, where=[said.c.id == -entry]),
        of(*told, where=[said.c.id == -entry, sent.c.id == said.c.reply_id]),
    )
    whole = case((entry > 0, of_turn), else_=of_input) + "\n" * (_GRAM - 1)
    return func.fold(cast(whole, LargeBinary))


def _each(details: Any, path: str, *keys: str) -> Any:
    """These fields of each item of a JSON list or, with no keys, each path's last name."""
    items = func.json_each(func.json_quote(json_at(details, path))).table_valued("value")
    value = items.c.value
    folder = func.rtrim(value, func.replace(value, "/", ""))
    parts = [json_at(value, f"$.{key}") for key in keys] or [func.replace(value, folder, "")]
    found = select(func.group_concat(_joined(*parts), "\n")).select_from(items)
    return found.correlate_except(items).scalar_subquery()


def _joined(*parts: Any) -> ColumnElement[str]:
    texts = (func.coalesce(each, "", type_=String) for each in parts)
    return reduce(lambda text, more: text + "\n" + more, texts)
