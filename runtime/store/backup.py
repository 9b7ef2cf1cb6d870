"""Copies the database for a backup, and prepares a backup to be used as the database again."""

import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from pydantic import TypeAdapter
from sqlalchemy import func
from sqlmodel import Session, col, delete, insert, select, update

from ..types.approval import Grant
from ..utils.errors import LastwordError
from ..utils.memos import POSITION
from . import decisions, deliveries, schema
from .connection import driver, open_database, transaction
from .prepared import to_json
from .query_helpers import UNANSWERED, UNSENT
from .tables import (
    LAST_IDS,
    ArchivedThreadRow,
    BackgroundRow,
    ConversationRow,
    DeliveryRow,
    InboxRow,
    InvitationRow,
    JobRow,
    MemoRow,
    ProjectGrantRow,
    TurnRow,
)

# The bot keeps running after a backup, and the ids that it then uses remain in the agent's threads,
# in buttons, in folder names and in the keys by which a channel drops duplicates. A restored copy
# skips this many ids, so that none is used twice.
ID_GAP = 1_000_000
_NUMBERED = [
    str(model.__tablename__) for model in (InboxRow, TurnRow, DeliveryRow, JobRow, BackgroundRow)
]
_GRANTS = TypeAdapter(list[Grant])


def snapshot(database: Path, copy: Path) -> None:
    """Copy a database that may be in use. The copy can safely be put in its place by hand."""
    schema.require_file(database)
    current = schema.check(database)
    with open_database(database) as source, open_database(copy, write=True) as target:
        try:
            driver(source).backup(driver(target))
        except sqlite3.OperationalError as error:
            raise LastwordError(f"Cannot copy {database}: {error}. Nothing was kept.") from None
    schema.verify(copy, name=database)
    # A database with an older schema is left as it is, so that its own release can open it.
    if current:
        _mark_restored(copy, {})


def copy_other(database: Path, copy: Path) -> None:
    """Copy any other SQLite file that may be in use, such as a channel's keys."""
    try:
        with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except sqlite3.Error as error:
        raise LastwordError(f"Cannot copy {database}: {error}. Nothing was kept.") from None


def prepare_restore(backup: Path, copy: Path, *, replacing: Path) -> decisions.Replaced:
    """Turn a copy of the backup into a current database that can take the place of `replacing`.

    The backup itself is only read.
    """
    shutil.copyfile(backup, copy)
    with suppress(FileNotFoundError):  # A database that was moved aside has its last commits here.
        shutil.copyfile(f"{backup}-wal", f"{copy}-wal")
    if not copy.stat().st_size:
        raise LastwordError(f"{copy} is empty.")
    schema.verify(copy)
    schema.migrate(copy)
    used: dict[str, int] = {}
    with suppress(LastwordError), open_database(replacing) as db:  # It may be damaged or missing.
        used = _last_ids(db)
    _mark_restored(copy, used)
    return decisions.carry_over(replacing, copy)


def workspaces(database: Path) -> list[Path]:
    """Return the local folders in which turns have worked, as far as they can be read."""
    with suppress(LastwordError), open_database(database) as db:
        named = map(Path, filter(None, db.exec(select(TurnRow.workspace).distinct())))
        return [folder for folder in named if folder.is_absolute() and folder.is_dir()]
    return []


def grants(database: Path) -> list[Grant]:
    """Return the remembered approvals of all conversations and projects that can be read."""
    found = []
    with suppress(LastwordError), open_database(database) as db:
        for stored in db.exec(select(ConversationRow.grants)):
            with suppress(ValueError):  # The bot skips damaged grants too.
                found += _GRANTS.validate_python(stored)
        # This comes last, since an older schema has no such table.
        found += (Grant(row.key, row.label) for row in db.exec(select(ProjectGrantRow)))
    return found


def threads(database: Path) -> list[str]:
    """Return the id of every agent thread that the database refers to."""
    is_current = schema.check(database)
    with open_database(database) as db:
        found = [*db.exec(select(ConversationRow.thread))]
        if is_current:
            found += db.exec(select(ArchivedThreadRow.thread))
        return [*filter(None, found)]


def unsent_files(database: Path) -> set[Path]:
    """Return the files of all deliveries that have not been sent yet."""
    with open_database(database) as db:
        return deliveries.files(db, UNSENT)


def move_unsent_files(database: Path, outgoing: Path) -> None:
    """Point unsent deliveries at `outgoing`, since the backup may come from another home folder."""
    files = unsent_files(database)
    with open_database(database, write=True) as db, transaction(db):
        for file in files:
            old, new = (to_json(str(path)) for path in (file, outgoing.joinpath(*file.parts[-2:])))
            columns = (col(DeliveryRow.details), col(DeliveryRow.parts))
            moved = {column: func.replace(column, old, new) for column in columns}
            db.exec(update(DeliveryRow).where(UNSENT).values(moved))


def _mark_restored(database: Path, used: dict[str, int]) -> None:
    """Flag unfinished work as possibly done already, and move the id counters past `used`."""
    with open_database(database, write=True) as db:
        driver(db).execute("PRAGMA journal_mode = WAL")
        with transaction(db):
            db.exec(update(InboxRow).where(UNANSWERED).values(restored=True))
            db.exec(update(DeliveryRow).where(UNSENT).values(restored=True))
            for table in (JobRow, BackgroundRow):
                db.exec(update(table).where(col(table.ended_at).is_(None)).values(restored=True))
            db.exec(delete(MemoRow).where(col(MemoRow.key).startswith(POSITION)))
            db.exec(delete(InvitationRow))  # Any of them may have been used since.
            last_ids = _last_ids(db)
            for name in _NUMBERED:
                last = max(last_ids.get(name, 0) + ID_GAP, used.get(name, 0))
                db.exec(delete(LAST_IDS).where(LAST_IDS.c.name == name))
                db.exec(insert(LAST_IDS).values(name=name, seq=last))


def _last_ids(db: Session) -> dict[str, int]:
    rows = db.exec(select(LAST_IDS.c.name, LAST_IDS.c.seq))
    return {name: last for name, last in rows if isinstance(last, int)}
