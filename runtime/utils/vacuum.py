"""Removes the traces of deleted rows from an SQLite database, which may be in use."""

import sqlite3
from contextlib import closing
from pathlib import Path

from .errors import LastwordError

_BUSY_S = 5


def vacuum(database: Path, *, first: str = "") -> None:
    """Rewrite the file with only its live rows, and empty its write-ahead log.

    `first` is an SQL statement to run before that.

    `PRAGMA secure_delete` would not be enough: it does not reach the copies that earlier updates
    and page splits have left. Other writers wait meanwhile. Raises `LastwordError`.
    """
    uri = f"{database.absolute().as_uri()}?mode=rw"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_S, isolation_level=None)) as db:
            db.execute(first)
            db.execute("VACUUM")
            is_busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    except sqlite3.Error as error:
        raise LastwordError(f"Cannot rewrite {database}: {error}.") from None
    if is_busy:
        raise LastwordError(f"Cannot empty the log of {database} while a program is reading it.")
