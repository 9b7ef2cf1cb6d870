"""One thread that commits, in order and in groups, all that the event loop writes."""

import asyncio
import logging
import queue
import sqlite3
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import UpdateBase
from sqlmodel import Session

from .connection import cause, code, connect, explained, transaction
from .prepared import Write, prepare

log = logging.getLogger(__name__)

T = TypeVar("T")

LINGER_S = 0.25  # what nobody waits for rides with the next commit, or goes after this long
RETRY_S = 0.2
_PASSING = {  # the same commit may work later
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
}
_LASTING = {  # no commit will
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_PERM,
}
_OF_THE_DATABASE = _PASSING | _LASTING  # any other error is the fault of the change that met it


class Call(NamedTuple):
    work: Callable[[Session], Any]
    future: asyncio.Future[Any]


Change = Write | Call


class Writer:
    """All that is written in one step of the event loop is committed together or not at all.

    The exception is a change with a bug in it: it is logged and left out, and the others go on.
    """

    def __init__(self, path: Path) -> None:
        self.problem: str | None = None
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._changes: list[Change] = []
        self._batches: queue.SimpleQueue[list[Change]] = queue.SimpleQueue()
        self._uncommitted = 0
        self._soon: asyncio.Handle | None = None
        self._linger: asyncio.Handle | None = None
        self._closed = threading.Event()
        self._db: Session | None = None
        # It fails if the database does, in a way that waiting will not cure. So do all calls.
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self._stopped: asyncio.Future[None] = self._loop.create_future()
        threading.Thread(target=self._work, name="store", daemon=True).start()

    @property
    def idle(self) -> bool:
        return not self._uncommitted

    def write(self, statement: UpdateBase, /, **values: Any) -> None:
        """The values are taken as they are now, so the caller may go on changing them."""
        self._add(prepare(statement, values))
        self._linger = self._linger or self._loop.call_later(LINGER_S, self._hand_over)

    def call(self, work: Callable[[Session], T]) -> asyncio.Future[T]:
        """Its result, once it is committed with all before it. `work` may be run again."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._add(Call(work, future))
        self.flush_soon()
        return future

    def flush_soon(self) -> None:
        self._soon = self._soon or self._loop.call_soon(self._hand_over)

    async def close(self) -> None:
        """What is not committed by now is dropped, as in a crash."""
        self._closed.set()
        self._batches.put([])
        await asyncio.wait([self._stopped])
        if not self.ended.done():
            self.ended.set_result(None)
        self.ended.exception()  # seen: whoever waited for a call has been told

    def _add(self, change: Change) -> None:
        self._changes.append(change)
        self._uncommitted += 1

    def _hand_over(self) -> None:
        for handle in (self._soon, self._linger):
            if handle:
                handle.cancel()
        self._soon = self._linger = None
        self._batches.put(self._changes)
        self._changes = []

    def _committed(self, changes: list[Change], results: list[Any]) -> None:
        self._uncommitted -= len(changes)
        for change, result in zip(changes, results, strict=True):
            if isinstance(change, Call) and not change.future.done():
                change.future.set_result(result)

    def _failed(self, changes: list[Change], error: Exception) -> None:
        self._uncommitted -= len(changes)
        for change in changes:
            if isinstance(change, Call) and not change.future.done():
                change.future.set_exception(error)

    def _broke(self, error: Exception) -> None:
        self.problem = str(error)
        if not self.ended.done():
            self.ended.set_exception(error)

    # In the thread

    def _work(self) -> None:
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
                        broken = explained(error, self._path, "write to") if code(error) else error
                        self._loop.call_soon_threadsafe(self._broke, broken)
                    if broken:
                        self._loop.call_soon_threadsafe(self._failed, changes, broken)
        finally:
            self._loop.call_soon_threadsafe(self._stopped.set_result, None)

    def _commit(self, changes: list[Change]) -> None:
        while changes and not self._closed.is_set():
            try:
                results = self._try(changes)
            except _LeftOut:
                continue
            except Exception as error:
                if code(error) not in _PASSING:
                    raise
                if not self.problem:
                    log.error(
                        "Cannot write to the database: %s. Waiting until I can.", cause(error)
                    )
                self.problem = str(cause(error))
                self._closed.wait(RETRY_S)
            else:
                if self.problem:
                    log.info("The database can be written again.")
                self.problem = None
                self._loop.call_soon_threadsafe(self._committed, changes, results)
                return

    def _try(self, changes: list[Change]) -> list[Any]:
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
                        db.expunge_all()  # or a later read would be given these rows again
                except Exception as error:
                    if code(error) in _OF_THE_DATABASE:
                        raise
                    log.exception("A database change failed, and is left out.")
                    self._loop.call_soon_threadsafe(
                        self._failed, [changes.pop(len(results))], error
                    )
                    raise _LeftOut from error
        return results


class _LeftOut(Exception):
    """Rolls back what a failed change had done. The other changes are then run again."""
