"""The bot's own threads take turns to write, so none of them finds the database locked."""

import asyncio
import sqlite3
import threading
from contextlib import closing
from functools import partial
from unittest.mock import Mock

import pytest

from lastword.runtime.store import connection, search
from lastword.runtime.store import writer as writers
from lastword.runtime.store.pruning import prune
from lastword.runtime.utils.vacuum import vacuum
from lastword.testing import final


class WatchedLock:
    """A reentrant lock that shows when a thread has to wait for it."""

    def __init__(self):
        self._lock, self.waiters = threading.RLock(), set()

    def __enter__(self):
        if not self._lock.acquire(blocking=False):
            self.waiters.add(threading.current_thread().name)
            self._lock.acquire()

    def __exit__(self, *_):
        self._lock.release()


@pytest.fixture
async def lock(chat, monkeypatch):
    """Start a bot that has one turn, and whose writer reports a locked database at once."""
    monkeypatch.setattr(connection, "RLock", lambda: watched)
    monkeypatch.setattr(writers, "LOCKED_FOR_S", 0)
    watched = WatchedLock()
    connection.write_lock.cache_clear()
    chat.use_fake_agent()
    chat.model.respond = lambda request: final("Here.")
    await chat.send("Hello")
    await chat.settle()
    watched.waiters.clear()
    yield watched
    connection.write_lock.cache_clear()


@pytest.mark.parametrize("work", ["index", "prune"])
async def test_a_commit_waits_for_slow_maintenance(chat, lock, monkeypatch, caplog, work):
    inside, go_on = threading.Event(), threading.Event()
    name, maintain = {
        "index": ("_text", partial(search.index_batch, chat.home.database)),
        "prune": ("forget", partial(prune, chat.home, chat.clock.now() + 1)),
    }[work]
    step = getattr(search, name)

    def slow_step(*arguments):
        inside.set()
        go_on.wait()
        return step(*arguments)

    monkeypatch.setattr(search, name, slow_step)
    maintenance = asyncio.create_task(asyncio.to_thread(maintain))
    try:
        await chat.until(inside.is_set)
        asked = chat.post("Again")
        await chat.until(lambda: "store" in lock.waiters or "locked" in caplog.text)
    finally:
        go_on.set()
    await maintenance
    await chat.turn_of(asked)
    assert "locked" not in caplog.text and chat.texts == ["Here."] * 2


async def test_maintenance_waits_for_the_rewrite_that_forget_needs(chat, lock):
    database, inside, go_on = chat.home.database, threading.Event(), threading.Event()

    def rewrite():
        inside.set()
        go_on.wait()
        vacuum(database)

    rewriting = asyncio.create_task(chat.app.assembly.store.writer.run_alone(rewrite))
    try:
        await chat.until(inside.is_set)
        indexing = asyncio.create_task(asyncio.to_thread(search.index_batch, database))
        await chat.until(lambda: lock.waiters - {"store"} or indexing.done())
        assert not indexing.done()
    finally:
        go_on.set()
    await asyncio.gather(rewriting, indexing)


async def test_another_programs_short_write_is_no_error(chat, lock, monkeypatch, caplog):
    monkeypatch.setattr(writers, "LOCKED_FOR_S", 3600)
    monkeypatch.setattr(writers, "result_code", failed := Mock(wraps=writers.result_code))
    with closing(sqlite3.connect(chat.home.database, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        asked = chat.post("Again")
        await chat.until(lambda: failed.call_count > 1)
        assert chat.app.assembly.store.writer.problem is None
    await chat.turn_of(asked)
    assert "locked" not in caplog.text
