"""Opens the database, and says what is wrong when that fails."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, cast

from sqlalchemy import Engine, NullPool
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session, create_engine

from ..utils.errors import LastwordError

Mode = Literal["ro", "rw", "rwc"]  # SQLite's names: read, write too, create too

# Acknowledged input outlives a power cut. On macOS a plain fsync leaves it in the drive's cache.
DURABILITY = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
ERRORS = (sqlite3.Error, DBAPIError)  # from the driver, bare or as SQLAlchemy wraps them
_BUSY_S = 10
_wanted: ContextVar[tuple[Path, Mode, float]] = ContextVar("what the engine opens next")


class Damaged(LastwordError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"Cannot read {path}: it is damaged ({cause}). Put a backup in its place with "
            "`lastword restore BACKUP`, or move it away to start afresh."
        )
        self.cause = cause


@contextmanager
def connect(path: Path, mode: Mode, *, busy_s: float = _BUSY_S) -> Iterator[Session]:
    """Outside any transaction. `busy_s` is how long a statement waits for another's lock."""
    _wanted.set((path.absolute(), mode, busy_s))
    with _engine().connect() as connection:
        info = {"driver": connection.connection.driver_connection}
        with Session(connection, info=info) as db:
            yield db


@contextmanager
def open_database(path: Path, *, write: bool = False) -> Iterator[Session]:
    """Beside a running bot. A reader sees one snapshot throughout; a writer uses `transaction`."""
    try:
        with connect(path, "rw" if write else "ro") as db:
            if not write:
                driver(db).execute("BEGIN")
            yield db
    except ERRORS as error:
        raise explained(error, path, "change" if write else "read") from None
    except UnicodeDecodeError:  # SQLite's own message, which quotes the rubbish that it found
        raise Damaged(path, "malformed database schema") from None


@contextmanager
def transaction(db: Session) -> Iterator[sqlite3.Connection]:
    """Takes the write lock at once: one that is taken after a read cannot be waited for."""
    with driver(db) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection


def driver(db: Session) -> sqlite3.Connection:
    return cast("sqlite3.Connection", db.info["driver"])


def cause(error: BaseException) -> BaseException:
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


def code(error: BaseException) -> int:
    """SQLite's primary result code, or 0 for an error that is not SQLite's."""
    return getattr(cause(error), "sqlite_errorcode", 0) & 0xFF


def explained(error: BaseException, path: Path, verb: str) -> LastwordError:
    bad_header = str(cause(error)) == "unsupported file format"  # it has no code of its own
    if bad_header or code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Damaged(path, cause(error))
    return LastwordError(f"Cannot {verb} {path}: {cause(error)}.")


def _open_file() -> sqlite3.Connection:
    path, mode, busy_s = _wanted.get()
    uri = f"{path.as_uri()}?mode={mode}"
    db = sqlite3.connect(uri, uri=True, timeout=busy_s, isolation_level=None)
    db.text_factory = partial(str, encoding="utf-8", errors="replace")
    db.create_function("fold", 1, _fold)
    db.create_function("holds", 2, _holds)
    if mode != "ro":
        db.executescript(DURABILITY)
    return db


@cache
def _engine() -> Engine:
    """One for all files. It holds no connection, but remembers its compiled statements."""
    return create_engine(
        "sqlite://",
        creator=_open_file,
        poolclass=NullPool,
        json_deserializer=from_json,
        hide_parameters=True,  # they hold what people said, and errors go to the log
    )


def fold(text: str) -> str:
    """As a search compares it. SQLite's own lower() knows only ASCII, and FTS5 stops at a NUL."""
    return text.casefold().replace("\0", " ")


def _fold(raw: bytes | None) -> str | None:
    """It takes bytes, since the driver fails a query whose text argument is damaged."""
    return None if raw is None else fold(raw.decode(errors="replace"))


def _holds(text: str, words: str) -> bool:
    return all(word in text for word in words.split())


def from_json(text: str) -> Any:
    """One broken value must not fail a query for the other rows."""
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return {}
