"""A short visit to a database that a running bot may be writing to."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from runtime.store import schema
from runtime.support.errors import LastwordError

_BUSY_S = 10


def require_file(path: Path) -> None:
    if not path.is_file():
        raise LastwordError(
            f"There is no database at {path}. Check LASTWORD_HOME, or start `lastword run` once."
        )


def require_current(path: Path) -> None:
    require_file(path)
    if not schema.check(path):
        raise LastwordError(f"{path} is empty or out of date. Start `lastword run` to upgrade it.")


@contextmanager
def visit(path: Path, *, write: bool = False) -> Iterator[sqlite3.Connection]:
    """A reader sees one snapshot throughout. A writer begins its own transactions."""
    uri = f"{path.absolute().as_uri()}?mode={'rw' if write else 'ro'}"
    try:
        with closing(sqlite3.connect(uri, uri=True, timeout=_BUSY_S, isolation_level=None)) as db:
            if not write:
                db.execute("BEGIN")
            yield db
    except sqlite3.Error as error:
        raise LastwordError(f"Cannot {'change' if write else 'read'} {path}: {error}.") from None
