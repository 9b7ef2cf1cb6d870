"""The store saves and recovers its state on a real database, and survives damage and bugs."""

import asyncio
import sqlite3
import subprocess
import sys
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from pathlib import Path

import pytest

from lastword.runtime.store import recovery, schema
from lastword.runtime.store.access import RoleDecision
from lastword.runtime.store.connection import driver
from lastword.runtime.store.records import ConversationState, OutboxEntry, ThreadChange
from lastword.runtime.store.store import Store
from lastword.runtime.store.writer import Writer
from lastword.runtime.types.approval import Grant
from lastword.runtime.types.messages import (
    Address,
    Attachment,
    Button,
    Delivery,
    Edit,
    Inbound,
    Intent,
    Kind,
    Media,
    Origin,
    React,
    Role,
    Send,
    State,
)
from lastword.runtime.utils.clock import Clock
from lastword.runtime.utils.errors import LastwordError

ANN = Address("chat", "1")


@pytest.fixture
def path(tmp_path):
    schema.migrate(tmp_path / "lastword.db")
    return tmp_path / "lastword.db"


@asynccontextmanager
async def opened(path):
    writer = Writer(path)
    try:
        found = await writer.call(lambda db: recovery.read(db, 0))
        yield Store(writer, found, Clock()), found
    finally:
        await writer.close()


def sql(path, query):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(query).fetchall()


def message(key="a", **fields):
    return Inbound(key, ANN, "chat", Kind.MESSAGE, "Hello", **fields)


async def leave_work(path):
    async with opened(path) as (store, _):
        store.save_conversation(ConversationState(ANN, thread="t"))
        _, items = await store.accept([message("a"), message("b")], 0)
        for _ in range(2):
            turn = store.open_turn(ANN, "automatic", agent="one", origin=Origin(None, "/", "/", 0))
            number = next(store.delivery_ids)
            store.add_delivery(
                OutboxEntry(Delivery(number, ANN, Send("Hi"), Intent.FINAL), turn, [{}])
            )
        store.assign_to_turn(items[:1], 1)
        store.memos.set("memo", 1)
        await store.commit()


async def test_a_restart_recovers_everything_that_was_stored(path):
    photo = Attachment(Media.IMAGE, "ref", "किराया.png", size=3)
    inbound = message(person="chat:1", edited=True, attachments=(photo,), meta={"a": "b"})
    conversation = ConversationState(
        ANN, grants=(Grant("k", "l"),), switches=(ThreadChange(1, None),), agent="one"
    )
    speeches = [Send("Hi", ("/f",), buttons=(Button("a", "b"),)), Edit("7", None), React("7", "👍")]
    async with opened(path) as (store, _):
        _, [item, other] = await store.accept([inbound, inbound, message("b")], 0)
        item.inbound = replace(item.inbound, workspace="/site")
        store.save_item(item)
        store.drop([other], "its sender was removed")
        store.save_conversation(ConversationState(ANN))
        store.save_conversation(conversation)
        turn = store.open_turn(
            ANN, "automatic", agent="one", origin=Origin(None, "/site", "/site", 0)
        )
        store.increment(turn, reminders=1)
        store.increment(turn, reminders=1, recoveries=3)
        sends = [
            OutboxEntry(Delivery(number, ANN, outbound, Intent.PROGRESS), turn, [{"a": 1}])
            for number, outbound in enumerate(speeches, 1)
        ]
        for send in sends:
            store.add_delivery(send)
        sends[0].state, sends[0].settled, sends[0].message_ids = State.CONFIRMED, True, ["7"]
        store.save_delivery(sends[0])
        await store.commit()

    async with opened(path) as (_, found):
        [turn] = found.turns
        assert (turn.agent, turn.workspace) == ("one", Path("/site"))
        assert (turn.reminders, turn.recoveries, turn.deliveries) == (2, 3, sends)
        assert (found.unsent, found.conversations) == (sends[1:], [conversation])
        assert [item.inbound for item in found.items] == [replace(inbound, workspace="/site")]
    assert sql(path, "SELECT dropped FROM inbox") == [(None,), ("its sender was removed",)]


@pytest.mark.parametrize(
    ("table", "change", "left"),
    [
        ("inbox", "conversation = 'chat:'", (1, 2, 2, 1)),
        ("inbox", "kind = 'unheard of'", (1, 2, 2, 1)),
        ("inbox", "details = '{'", (2, 2, 2, 1)),
        ("inbox", """details = '{"meta": {}, "attachments": [1]}'""", (2, 2, 2, 1)),
        ("inbox", "details = 5, text = CAST(x'ff' AS TEXT)", (2, 2, 2, 1)),
        ("turns", "conversation = 'chat:'", (2, 1, 2, 1)),
        ("deliveries", "target = 'chat:'", (2, 2, 1, 1)),
        ("deliveries", "parts = '['", (2, 2, 1, 1)),
        ("deliveries", "parts = '[]'", (2, 2, 1, 1)),
        ("deliveries", "details = '[]'", (2, 2, 1, 1)),
        ("deliveries", "action = 'shout'", (2, 2, 1, 1)),
        ("conversations", "id = 'chat:'", (2, 2, 2, 0)),
        ("conversations", "grants = 'x'", (2, 2, 2, 1)),
        ("memos", "value = '{'", (2, 2, 2, 1)),
    ],
)
async def test_a_damaged_row_does_not_stop_the_others_from_loading(
    path, caplog, table, change, left
):
    await leave_work(path)
    sql(path, f"UPDATE {table} SET {change} WHERE rowid = 1")
    async with opened(path) as (store, found):
        assert (
            tuple(map(len, (found.items, found.turns, found.unsent, found.conversations))) == left
        )
        assert "be read" in caplog.text
        _, [item] = await store.accept([message("c")], 2)
        assert item.inbound.key == "c"


@pytest.mark.parametrize("change", ["role = 'king'", "decided_at = 'soon'", "decided_at = x'00'"])
async def test_a_damaged_role_decision_does_not_hide_the_others(path, caplog, change):
    decision = RoleDecision(Role.GUEST, 1.5, "chat:2", True, Role.OWNER)
    async with opened(path) as (store, _):
        store.access.roles.update({"chat:1": decision, "chat:2": decision})
        await store.commit()
    sql(path, f"UPDATE role_decisions SET {change} WHERE person = 'chat:1'")
    async with opened(path) as (store, _):
        assert dict(store.access.roles) == {"chat:2": decision}
        assert "'chat:1' in role_decisions" in caplog.text


async def test_a_write_with_a_bug_is_logged_and_the_rest_of_its_batch_is_committed(path, caplog):
    def half_done(db):
        driver(db).execute("DELETE FROM memos")
        raise ZeroDivisionError

    async with opened(path) as (store, _):
        store.memos.set("before", 1)
        failing = store.writer.call(half_done)
        store.open_turn(
            ANN, None, agent="one", origin=Origin(None, "/", "/", 0)
        )  # a column that may not be null
        store.memos.set("after", 2)
        await store.commit()
        with pytest.raises(ZeroDivisionError):
            await failing
        assert store.writer.idle and not store.writer.ended.done()
    assert sql(path, "SELECT key FROM memos ORDER BY value") == [("before",), ("after",)]
    assert "in half_done" in caplog.text and "NOT NULL" in caplog.text


async def test_a_fatal_database_error_fails_every_waiting_call(path):
    async with opened(path) as (store, _):
        await store.writer.call(lambda db: driver(db).execute("PRAGMA query_only = ON"))
        for waiting in (store.accept([message()], 0), store.commit(), store.writer.ended):
            with pytest.raises(LastwordError, match=r"Cannot write to .*readonly"):
                await waiting


async def test_commits_are_fully_synced_to_disk(path):
    def pragmas(db):
        return [driver(db).execute(f"PRAGMA {n}").fetchone() for n in ("synchronous", "fullfsync")]

    async with opened(path) as (store, _):
        assert await store.writer.call(pragmas) == [(2,), (1,)]


async def test_several_databases_are_set_up_at_once_in_one_process(tmp_path):
    paths = [tmp_path / f"{number}.db" for number in range(4)]
    await asyncio.gather(*(asyncio.to_thread(schema.migrate, path) for path in paths))
    assert all(map(schema.check, paths))


def test_importing_lastword_leaves_an_applications_tables_and_imports_alone(path):
    code = f"""
import pathlib, sys, lastword, lastword.cli
assert "sqlalchemy" not in sys.modules
from sqlmodel import Field, SQLModel
class TurnRow(SQLModel, table=True):
    __tablename__ = "turns"
    id: int = Field(primary_key=True)
from lastword.runtime.store import schema, store
class Inbox(SQLModel, table=True):
    id: int = Field(primary_key=True)
assert list(SQLModel.metadata.tables) == ["turns", "inbox"]
schema.migrate(pathlib.Path({str(path)!r}))
assert "alembic" not in sys.modules
"""
    subprocess.run([sys.executable, "-W", "error", "-c", code], check=True)
