"""One thread that commits, in order and in groups, all that the event loop writes."""

import asyncio
import logging
import queue
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
Job = tuple[Callable[[sqlite3.Connection], Any], "asyncio.Future[Any] | None"]

LINGER_S = 0.25  # what nobody waits for rides with the next commit, or goes after this long
RETRY_S = 0.2
DURABILITY = "PRAGMA synchronous = FULL"  # acknowledged input outlives a power cut
_PASSING = {  # the same commit may work later
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
}


def connect(path: Path, *, timeout: float) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=timeout, isolation_level=None)
    db.row_factory = sqlite3.Row
    return db


class Writer:
    """All that is written in one step of the event loop is committed together or not at all."""

    def __init__(self, path: Path) -> None:
        self.problem: str | None = None
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._jobs: list[Job] = []
        self._batches: queue.SimpleQueue[list[Job]] = queue.SimpleQueue()
        self._uncommitted = 0
        self._soon: asyncio.Handle | None = None
        self._linger: asyncio.Handle | None = None
        self._closed = threading.Event()
        # It fails if the database does, in a way that waiting will not cure.
        self.ended: asyncio.Future[None] = self._loop.create_future()
        threading.Thread(target=self._work, name="store", daemon=True).start()

    @property
    def idle(self) -> bool:
        return not self._uncommitted

    def write(self, sql: str, values: Sequence[Any]) -> None:
        self._add((lambda db: db.execute(sql, values), None))
        self._linger = self._linger or self._loop.call_later(LINGER_S, self._hand_over)

    def call(self, work: Callable[[sqlite3.Connection], T]) -> asyncio.Future[T]:
        """Its result, once it is committed with all before it. `work` may be run again."""
        future: asyncio.Future[T] = self._loop.create_future()
        self._add((work, future))
        self.flush_soon()
        return future

    def flush_soon(self) -> None:
        self._soon = self._soon or self._loop.call_soon(self._hand_over)

    async def close(self) -> None:
        """What is not committed by now is dropped, as in a crash."""
        self._closed.set()
        self._batches.put([])
        await asyncio.wait([self.ended])

    def _add(self, job: Job) -> None:
        self._jobs.append(job)
        self._uncommitted += 1

    def _hand_over(self) -> None:
        for handle in (self._soon, self._linger):
            if handle:
                handle.cancel()
        self._soon = self._linger = None
        self._batches.put(self._jobs)
        self._jobs = []

    def _committed(self, jobs: list[Job], results: list[Any]) -> None:
        self._uncommitted -= len(jobs)
        for (_, future), result in zip(jobs, results, strict=True):
            if future and not future.done():
                future.set_result(result)

    # In the thread

    def _work(self) -> None:
        try:
            with closing(connect(self._path, timeout=RETRY_S)) as db:
                while not self._closed.is_set():
                    jobs = self._batches.get()
                    while not self._batches.empty():
                        jobs += self._batches.get()
                    self._commit(db, jobs)
        except Exception as error:
            self._loop.call_soon_threadsafe(self.ended.set_exception, error)
        else:
            self._loop.call_soon_threadsafe(self.ended.set_result, None)

    def _commit(self, db: sqlite3.Connection, jobs: list[Job]) -> None:
        while jobs and not self._closed.is_set():
            try:
                db.execute(DURABILITY)
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    results = [work(db) for work, _ in jobs]
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF not in _PASSING:
                    raise
                if not self.problem:
                    log.error("Cannot write to the database: %s. Waiting until I can.", error)
                self.problem = str(error)
                self._closed.wait(RETRY_S)
            else:
                if self.problem:
                    log.info("The database can be written again.")
                self.problem = None
                self._loop.call_soon_threadsafe(self._committed, jobs, results)
                return
