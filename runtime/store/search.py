"""Maintains and queries the full-text search index.

An *entry* is all the text of one turn, or of one input that has no turn. While a turn runs, a
trigger only adds its entry to a queue. The bot later moves finished entries into an FTS5 trigram
index, which finds part of a word in any script. A search reads the entries that are still queued
from the ordinary tables, so it misses nothing.
"""

import json
from collections.abc import Callable, Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, Integer, LargeBinary, String, case, cast, column, func, table
from sqlmodel import Session, col, delete, insert, select

from .connection import driver, open_database, transaction
from .matching import FIELD_SEPARATOR, terms
from .query_helpers import UNANSWERED, UNSENT, json_at
from .tables import PRUNED, Base, DeliveryRow, InboxRow, SearchQueueRow, TurnRow

_MERGED_PAGES = 200  # in one transaction
_TRIGRAM = 3
# A word shorter than a trigram is looked up in the index's terms, if it has fewer hits than this.
_MAX_SHORT_WORD_HITS = 2000

_INDEX = table(
    "search_index",
    column("rowid", Integer),
    column("text", String),
    column("search_index"),  # FTS5 takes commands through this column and `rank`.
    column("rank"),
)
_TERMS = table("search_terms", column("term", String), column("doc", Integer))
_QUEUED = col(SearchQueueRow.entry)

Entry = ColumnElement[int] | Any  # an expression for a turn's id, or minus an input's
Conditions = Callable[[Entry], Iterable[ColumnElement[bool]]]


def find(
    db: Session, search: str, *, turns: bool, conditions_for: Conditions, limit: int | None
) -> list[int]:
    """Return the ids of the newest turns, or inputs without a turn, that contain every term.

    `conditions_for` returns any further conditions that an entry must meet.
    """
    words = [word for term in terms(search) for word in term.words]

    def newest(entry: Entry, *conditions: ColumnElement[bool]) -> list[int]:
        query = select(entry).where(
            entry > 0 if turns else entry < 0, *conditions, *conditions_for(entry)
        )
        query = query.order_by(entry.desc() if turns else entry).limit(limit)
        return [abs(found_id) for found_id in db.exec(query)]

    rowid = _INDEX.c.rowid
    indexed = [_matches(_INDEX.c.text, rowid, search), rowid.not_in(select(_QUEUED))]
    found = newest(rowid, *_candidates(db, words), *indexed)
    for number in filter(None, (term.turn for term in terms(search))):
        found += newest(rowid, rowid == number, *indexed)  # Its text need not hold its number.
    found += newest(_QUEUED, _exists(_QUEUED), _matches(_text(_QUEUED), _QUEUED, search))
    return sorted(set(found), reverse=True)[:limit]


def turn_matches(search: str) -> ColumnElement[bool]:
    """Test the turn's text without the index, for a query that has only a few turns to try."""
    return _matches(_text(col(TurnRow.id)), col(TurnRow.id), search)


def fields_of(db: Session, entries: Iterable[int]) -> dict[int, list[str]]:
    """Return the searchable fields of each entry, as they were written."""
    entry = func.json_each(json.dumps([*entries])).table_valued("value").c.value
    found = db.exec(select(entry, _fields(entry)))
    return {number: text.split(FIELD_SEPARATOR) for number, text in found}


def _matches(text: ColumnElement[Any], entry: Entry, search: str) -> ColumnElement[bool]:
    return func.matches_search(text, entry, search) == 1


def _candidates(db: Session, words: list[str]) -> Iterable[ColumnElement[bool]]:
    """Return conditions that narrow the index to the entries that may contain the words.

    The index knows which entries have a word's trigrams, but not whether they are adjacent.
    """
    trigrams = {word[n : n + _TRIGRAM] for word in words for n in range(len(word) - _TRIGRAM + 1)}
    if trigrams:
        quoted = ('"{}"'.format(trigram.replace('"', '""')) for trigram in sorted(trigrams))
        return [_INDEX.c.search_index.match(" ".join(quoted))]
    for word in words:
        starts_with_it = _TERMS.c.term.between(word, word + "\U0010ffff" * _TRIGRAM)
        hits = db.exec(select(_TERMS.c.doc).where(starts_with_it).limit(_MAX_SHORT_WORD_HITS)).all()
        if len(hits) < _MAX_SHORT_WORD_HITS:
            return [_INDEX.c.rowid.in_(set(hits))]
    return []


def index_batch(database: Path, batch: int = 100) -> bool:
    """Move one batch of finished entries into the index, and return whether more may be queued."""
    with open_database(database, write=True) as db:
        ready = (
            select(_QUEUED).where(~_is_unfinished(_QUEUED)).order_by(_QUEUED.desc()).limit(batch)
        )
        if db.exec(ready).first() is None:
            return False
        driver(db).execute("PRAGMA secure_delete = ON")  # A later prune must leave no old copy.
        with transaction(db):
            entries = db.exec(ready).all()
            db.exec(delete(_INDEX).where(_INDEX.c.rowid.in_(entries)))
            texts = select(_QUEUED, _text(_QUEUED)).where(_QUEUED.in_(entries), _exists(_QUEUED))
            db.exec(insert(_INDEX).from_select(["rowid", "text"], texts.order_by(_QUEUED)))
            db.exec(delete(SearchQueueRow).where(_QUEUED.in_(entries)))
        return len(entries) == batch


def forget(db: Session, entries: Iterable[int]) -> None:
    """Remove entries from the index. Call it in the transaction that deletes their rows."""
    # As one parameter, because SQLite limits their number.
    listed = select(func.json_each(json.dumps([*entries])).table_valued("value").c.value)
    db.exec(delete(_INDEX).where(_INDEX.c.rowid.in_(listed)))
    db.exec(delete(SearchQueueRow).where(_QUEUED.in_(listed)))


def purge(db: Session) -> bool:
    """Merge part of the index, and return whether there is more to merge.

    FTS5 keeps the terms of deleted entries until it merges.
    """
    with transaction(db) as connection:
        before = connection.total_changes
        db.exec(insert(_INDEX).values(search_index="merge", rank=-_MERGED_PAGES))
        return connection.total_changes - before > 1


def _exists(entry: Entry) -> ColumnElement[bool]:
    its_turn = select(TurnRow.id).where(TurnRow.id == entry)
    its_input = select(InboxRow.id).where(*_is_input(entry))
    return its_turn.exists() | its_input.exists()


def _is_unfinished(entry: Entry) -> ColumnElement[bool]:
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
    """Return an expression for all of an entry's text, folded for searching.

    It is padded at the end, so that its last character also starts a trigram.
    """
    return func.fold(cast(_fields(entry) + "\n" * (_TRIGRAM - 1), LargeBinary))


def _fields(entry: Entry) -> ColumnElement[str]:
    """Return an expression that joins all of an entry's searchable fields."""

    def text_of(*parts: Any, where: list[Any]) -> Any:
        lines = select(func.group_concat(_joined(*parts), FIELD_SEPARATOR)).where(*where)
        return lines.correlate_except(*aliases).scalar_subquery()

    tables = Base.metadata.tables
    turn, inbox, delivery = (tables[name].alias() for name in ("turns", "inbox", "deliveries"))
    aliases = [turn, inbox, delivery]
    slash = case((inbox.c.kind == "command", "/"), else_="")
    input_fields = [
        slash + inbox.c.text,
        inbox.c.sender,
        inbox.c.person,
        inbox.c.source,
        inbox.c.dropped,
    ]
    input_fields += [_list_text(inbox.c.details, "$.attachments", "name", "transcript", "problem")]
    input_fields += [
        "@" + cast(json_at(inbox.c.details, "$.username"), String),
        json_at(inbox.c.details, "$.meta.chat_title"),
        json_at(inbox.c.details, "$.meta.forwarded_from"),
    ]
    delivery_fields = [delivery.c.text, delivery.c.error, _list_text(delivery.c.details, "$.files")]
    of_turn = _joined(
        text_of(turn.c.conversation, turn.c.error, where=[turn.c.id == entry]),
        text_of(*input_fields, where=[inbox.c.turn_id == entry]),
        text_of(*delivery_fields, where=[delivery.c.turn_id == entry]),
    )
    of_input = _joined(
        text_of(inbox.c.conversation, *input_fields, where=[inbox.c.id == -entry]),
        text_of(*delivery_fields, where=[inbox.c.id == -entry, delivery.c.id == inbox.c.reply_id]),
    )
    return case((entry > 0, of_turn), else_=of_input)


def _list_text(details: Any, path: str, *keys: str) -> Any:
    """Join these fields of each item in a JSON list. With no keys, join the paths' file names."""
    items = func.json_each(func.json_quote(json_at(details, path))).table_valued("value")
    value = items.c.value
    folder = func.rtrim(value, func.replace(value, "/", ""))
    parts = [json_at(value, f"$.{key}") for key in keys] or [func.replace(value, folder, "")]
    found = select(func.group_concat(_joined(*parts), FIELD_SEPARATOR)).select_from(items)
    return found.correlate_except(items).scalar_subquery()


def _joined(*parts: Any) -> ColumnElement[str]:
    texts = (func.coalesce(part, "", type_=String) for part in parts)
    return reduce(lambda text, more: text + FIELD_SEPARATOR + more, texts)
