"""Commits the event loop's database writes on one background thread, in order and in batches."""

import asyncio
import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import UpdateBase
from sqlmodel import Session

from .connection import connect, driver_error, explain_error, result_code, transaction, write_lock
from .prepared import Write, prepare

log = logging.getLogger(__name__)

T = TypeVar("T")

LINGER_S = 0.25  # A write that nobody waits for is committed within this time.
RETRY_S = 0.2
LOCKED_FOR_S = 5  # A shorter lock is normal: `lastword notify` and `lastword prune` write too.
_TRANSIENT = {  # The same commit may succeed later.
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
}
_FATAL = {  # No commit will succeed.
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_PERM,
}
_DATABASE_ERRORS = _TRANSIENT | _FATAL  # Any other error is a bug in one change.


class Call(NamedTuple):
    """A function to run in the writer's transaction, and the future for its result."""

    work: Callable[[Session], Any]
    future: asyncio.Future[Any]


Change = Write | Call


class Writer:
    """Queues writes, and commits all those from one step of the event loop together or not at all.

    The exception is a change that fails because of a bug. It is logged and left out, and the rest
    of its batch is committed.
    """

    def __init__(self, path: Path) -> None:
        self.problem: str | None = None  # why the database cannot be written at present
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._changes: list[Change] = []
        self._batches: queue.SimpleQueue[list[Change]] = queue.SimpleQueue()
        self._uncommitted = 0
        self._soon: asyncio.Handle | None = None
        self._linger: asyncio.Handle | None = None
        self._closed = threading.Event()
        self._writing = write_lock(path.resolve())
        self._db: Session | None = None
        # After a fatal database error, this future fails, and so does every call.
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        threading.Thread(target=self._run, name="store", daemon=True).start()

    @property
    def idle(self) -> bool:
        return not self._uncommitted

    def write(self, statement: UpdateBase, /, **values: Any) -> None:
        """Queue a write. The values are captured now, so the caller may still change them."""
        self._add(prepare(statement, values))
        self._linger = self._linger or self._loop.call_later(LINGER_S, self._submit_batch)

    def call(self, work: Callable[[Session], T]) -> asyncio.Future[T]:
        """Run `work` after all earlier writes, and resolve to its result once that is committed.

        `work` may run more than once, because a batch can be retried.
        """
        future: asyncio.Future[T] = self._loop.create_future()
        self._add(Call(work, future))
        self.flush_soon()
        return future

    async def run_alone(self, work: Callable[[], T]) -> T:
        """Commit all earlier writes, and then run `work` in a thread while other writes wait.

        This is for work that needs a connection of its own, and holds the database's lock for long.
        """

        def alone() -> T:
            with self._writing:
                return work()

        await self.call(lambda db: None)
        return await asyncio.to_thread(alone)

    def flush_soon(self) -> None:
        """Commit the queued changes at the end of this step of the event loop."""
        self._soon = self._soon or self._loop.call_soon(self._submit_batch)

    async def close(self) -> None:
        """Stop the thread. Anything that is not committed yet is lost, as in a crash."""
        self._closed.set()
        self._batches.put([])
        await asyncio.wait([self._stopped])
        if not self.ended.done():
            self.ended.set_result(None)
        self.ended.exception()  # Mark it as retrieved: each caller has had the error already.

    def _add(self, change: Change) -> None:
        self._changes.append(change)
        self._uncommitted += 1

    def _submit_batch(self) -> None:
        for handle in (self._soon, self._linger):
            if handle:
                handle.cancel()
        self._soon = self._linger = None
        self._batches.put(self._changes)
        self._changes = []

    def _on_committed(self, changes: list[Change], results: list[Any]) -> None:
        self._uncommitted -= len(changes)
        for change, result in zip(changes, results, strict=True):
            if isinstance(change, Call) and not change.future.done():
                change.future.set_result(result)

    def _on_failed(self, changes: list[Change], error: Exception) -> None:
        self._uncommitted -= len(changes)
        for change in changes:
            if isinstance(change, Call) and not change.future.done():
                change.future.set_exception(error)

    def _on_fatal_error(self, error: Exception) -> None:
        self.problem = str(error)
        if not self.ended.done():
            self.ended.set_exception(error)

    # These methods run in the writer's thread.

    def _run(self) -> None:
        broken: Exception | None = None
        try:
            with ExitStack() as self._cleanup:
                while not self._closed.is_set():
                    changes = self._batches.get()
                    while not self._batches.empty():
                        changes += self._batches.get()
                    try:
                        if not broken:
                            self._commit(changes)
                    except Exception as error:
                        broken = (
                            explain_error(error, self._path, "write to")
                            if result_code(error)
                            else error
                        )
                        self._loop.call_soon_threadsafe(self._on_fatal_error, broken)
                    if broken:
                        self._loop.call_soon_threadsafe(self._on_failed, changes, broken)
        finally:
            self._loop.call_soon_threadsafe(self._stopped.set_result, None)

    def _commit(self, changes: list[Change]) -> None:
        """Commit one batch, retrying for as long as the database is locked, full or unreachable."""
        began = time.monotonic()
        while changes and not self._closed.is_set():
            try:
                with self._writing:
                    results = self._try_commit(changes)
            except _RetryBatch:
                continue
            except Exception as error:
                if (code := result_code(error)) not in _TRANSIENT:
                    raise
                if code == sqlite3.SQLITE_BUSY and time.monotonic() - began < LOCKED_FOR_S:
                    continue  # SQLite has waited for `RETRY_S` already.
                if not self.problem:
                    log.error(
                        "Cannot write to the database: %s. Waiting until I can.",
                        driver_error(error),
                    )
                self.problem = str(driver_error(error))
                self._closed.wait(RETRY_S)
            else:
                if self.problem:
                    log.info("The database can be written again.")
                self.problem = None
                self._loop.call_soon_threadsafe(self._on_committed, changes, results)
                return

    def _try_commit(self, changes: list[Change]) -> list[Any]:
        # Opened here, so that a database that is locked or full at the start is waited for too.
        db = self._db = self._db or self._cleanup.enter_context(
            connect(self._path, "rw", busy_s=RETRY_S)
        )
        results: list[Any] = []
        with transaction(db) as connection:
            for change in changes:
                try:
                    if isinstance(change, Write):
                        connection.execute(change.sql, change.values)
                        results.append(None)
                    else:
                        results.append(change.work(db))
                        db.expunge_all()  # Otherwise a later read would get these cached rows.
                except Exception as error:
                    if result_code(error) in _DATABASE_ERRORS:
                        raise
                    log.exception("A database change failed, and is left out.")
                    self._loop.call_soon_threadsafe(
                        self._on_failed, [changes.pop(len(results))], error
                    )
                    raise _RetryBatch from error
        return results


class _RetryBatch(Exception):
    """Rolls back a batch in which one change failed, so that it can run again without that one."""
