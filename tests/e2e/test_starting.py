"""Checks what a bot does while its engine loads, and that none of it binds a bot that fails."""

import subprocess
import sys
import threading

import pytest

from lastword.runtime.store import schema
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import final, server_error


@pytest.fixture
def database_checked(monkeypatch):
    """Hold the start at its check of the database, until the returned event is set."""
    event, migrate = threading.Event(), schema.migrate
    monkeypatch.setattr(schema, "migrate", lambda path: event.wait(60) and migrate(path))
    yield event
    event.set()


def methods(chat):
    return sorted(call.method for call in chat.telegram.calls)


async def test_the_first_poll_and_the_agent_do_not_wait_for_the_database(chat, database_checked):
    chat.model.will(final("Hi."))
    message = chat.telegram.person().post("Hello")
    chat.start_once()
    await chat.until(lambda: methods(chat) == ["getMe", "getUpdates"])
    codex = chat.app._agents["codex"]
    await chat.until(lambda: codex.supervisor and codex.supervisor.up)
    assert methods(chat) == ["getMe", "getUpdates"] and len(chat.telegram.updates.pending) == 1

    later_polls = chat.telegram.hold(method="getUpdates")
    database_checked.set()
    await chat.turn_of(message)
    await later_polls.reached()
    assert chat.texts == ["Hi."] and methods(chat).count("getMe") == 1


async def test_a_message_that_a_killed_start_had_fetched_is_answered_once(chat, database_checked):
    chat.model.will(final("Hi."))
    chat.telegram.person().post("Hello")
    chat.start_once()
    await chat.until(lambda: "getUpdates" in methods(chat))
    await chat.crash()
    database_checked.set()
    await chat.start()
    await chat.settle()
    assert chat.texts == ["Hi."]


async def test_an_outage_during_the_start_is_reported_once(chat, caplog):
    chat.model.will(final("Hi."))
    chat.fail(server_error(), method="getMe")
    chat.fail(server_error(), method="getUpdates")
    polls = chat.telegram.hold(method="getUpdates")
    await chat.start()
    await polls.reached()
    polls.open()
    await chat.send("Hello")
    assert chat.texts == ["Hi."] and caplog.text.count("Trying again.") == 1


async def test_a_second_bot_on_the_home_does_not_call_telegram(chat):
    with chat.home.locked(), pytest.raises(LastwordError, match="Another Lastword"):
        await chat.start()
    assert methods(chat) == []


BEFORE_THE_FIRST_POLL = """
import asyncio, sys, lastword.cli
from lastword import Bot

async def build(bot):
    bot._build_app(bot.read_settings())

asyncio.run(build(Bot()))
print(*sys.modules)
import cryptography.fernet
"""


@pytest.mark.slow
def test_the_first_poll_needs_neither_the_store_nor_the_engine(chat):
    command = [sys.executable, "-P", "-c", BEFORE_THE_FIRST_POLL]
    loaded = set(subprocess.check_output(command, text=True, env=chat.env, cwd=chat.folder).split())
    assert {"telegram", "lastword.app", "lastword.runtime.agents.codex.agent"} <= loaded
    assert not loaded & {"sqlalchemy", "lastword.runtime.engine", "cryptography"}
