"""Opens SQLite connections, and turns SQLite's errors into messages for the operator."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from pathlib import Path
from threading import RLock
from typing import Any, Literal, cast

from sqlalchemy import Engine, NullPool
from sqlalchemy.exc import DBAPIError
from sqlmodel import Session, create_engine

from ..utils.errors import LastwordError
from .matching import fold, matches

Mode = Literal["ro", "rw", "rwc"]  # SQLite's modes: read, read and write, or also create

# Acknowledged input outlives a power cut. On macOS a plain fsync leaves it in the drive's cache.
DURABILITY = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
ERRORS = (sqlite3.Error, DBAPIError)  # from the driver, bare or as SQLAlchemy wraps them
_BUSY_S = 10
# The one engine serves all files, so this tells it which file to open next, and how.
_next_connection: ContextVar[tuple[Path, Mode, float]] = ContextVar("next_connection")


class Damaged(LastwordError):
    """The database file is corrupt."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(
            f"Cannot read {path}: it is damaged ({cause}). Put a backup in its place with "
            "`lastword restore BACKUP`, or move it away to start afresh."
        )
        self.cause = cause


@contextmanager
def connect(path: Path, mode: Mode, *, busy_s: float = _BUSY_S) -> Iterator[Session]:
    """Open a session with no transaction. A statement waits up to `busy_s` for a lock."""
    _next_connection.set((path.absolute(), mode, busy_s))
    with _engine().connect() as connection:
        info = {"driver": connection.connection.driver_connection, "path": path.resolve()}
        with Session(connection, info=info) as db:
            yield db


@contextmanager
def open_database(path: Path, *, write: bool = False) -> Iterator[Session]:
    """Open an existing database, even while the bot runs, and explain any error.

    A reader sees one snapshot throughout. A writer should use `transaction`.
    """
    try:
        with connect(path, "rw" if write else "ro") as db:
            if not write:
                driver(db).execute("BEGIN")
            yield db
    except ERRORS as error:
        raise explain_error(error, path, "change" if write else "read") from None
    except UnicodeDecodeError:  # SQLite's error message quotes the corrupt bytes.
        raise Damaged(path, "malformed database schema") from None


@contextmanager
def transaction(db: Session) -> Iterator[sqlite3.Connection]:
    """Run a write transaction.

    The write lock is taken at the start, because SQLite cannot wait for it after a read.
    """
    with write_lock(db.info["path"]), driver(db) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield connection


@cache
def write_lock(real_path: Path) -> AbstractContextManager[object]:
    """Return the reentrant lock at which this process's threads queue to write to a database.

    SQLite has no queue: a second writer polls, and gives up with "database is locked" when its time
    is over. With this lock, only another process can cause that.
    """
    return RLock()


def driver(db: Session) -> sqlite3.Connection:
    """Return the `sqlite3` connection beneath a session."""
    return cast("sqlite3.Connection", db.info["driver"])


def driver_error(error: BaseException) -> BaseException:
    """Return the `sqlite3` error, without SQLAlchemy's wrapper if it has one."""
    return error.orig if isinstance(error, DBAPIError) and error.orig else error


def result_code(error: BaseException) -> int:
    """Return SQLite's primary result code, or 0 if the error did not come from SQLite."""
    return getattr(driver_error(error), "sqlite_errorcode", 0) & 0xFF


def explain_error(error: BaseException, path: Path, verb: str) -> LastwordError:
    """Return an error for the operator. `verb` says what was being done to the file."""
    bad_header = str(driver_error(error)) == "unsupported file format"  # This has no error code.
    if bad_header or result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Damaged(path, driver_error(error))
    return LastwordError(f"Cannot {verb} {path}: {driver_error(error)}.")


def _open_file() -> sqlite3.Connection:
    path, mode, busy_s = _next_connection.get()
    uri = f"{path.as_uri()}?mode={mode}"
    db = sqlite3.connect(uri, uri=True, timeout=busy_s, isolation_level=None)
    db.text_factory = partial(str, encoding="utf-8", errors="replace")
    db.create_function("fold", 1, _fold)
    db.create_function("matches_search", 3, matches)
    if mode != "ro":
        db.executescript(DURABILITY)
    return db


@cache
def _engine() -> Engine:
    """Return the shared SQLAlchemy engine, which caches compiled statements but no connections."""
    return create_engine(
        "sqlite://",
        creator=_open_file,
        poolclass=NullPool,
        json_deserializer=from_json,
        hide_parameters=True,  # Parameters hold what people said, and errors are logged.
    )


def _fold(raw: bytes | None) -> str | None:
    """Fold text in SQL. It takes bytes, because the driver rejects text that is not valid UTF-8."""
    return None if raw is None else fold(raw.decode(errors="replace"))


def from_json(text: str) -> Any:
    """Decode a JSON column. A damaged value becomes `{}`, so that it cannot fail a whole query."""
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return {}
