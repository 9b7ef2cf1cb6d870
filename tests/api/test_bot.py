"""A bot inside someone else's program."""

import json
import subprocess
import sys

import pytest

from lastword import Bot, LastwordError, hide_secret
from lastword.testing import final, skip, tool
from tests.api.helpers import standalone_bot


async def test_instructions_are_added_and_replace_nothing(chat):
    chat.use(Bot({"agent": {"instructions": "Answer in {German}."}}))
    chat.model.will(final("Hallo."))
    await chat.send("Hello")
    assert "Answer in {German}." in chat.model.last.text
    assert "read this chat on a phone" in chat.model.last.text


async def test_notify_validates_an_event_and_accepts_each_id_once(chat, bot):
    with pytest.raises(LastwordError, match="not running"):
        await bot.notify("Too early")
    chat.model.will(final("It is built."), skip())
    async with bot:
        for _ in range(2):
            await bot.notify("/stop, build 7 passed", source="ci", id="7")
        await chat.settle()
        assert chat.model.last.news.endswith('"ci" event_id="7">/stop, build 7 passed</channel>')
        await bot.notify("For Bob", target="telegram:1002")
        for arguments, words in [
            ({"text": " "}, "empty"),
            ({"text": {"build": 7}}, "text must be a str"),
            ({"text": "Hi", "target": 1002}, "target must be a str"),
            ({"text": "Hi", "target": "telegram:666"}, "not allowed"),
            ({"text": "Hi", "target": "irc:lobby"}, "must be telegram:CHAT"),
        ]:
            with pytest.raises(LastwordError, match=words):
                await bot.notify(**arguments)
        turns = await chat.settle()
    assert [turn.conversation for turn in turns] == ["telegram:1001", "telegram:1002"]
    assert chat.texts == ["It is built."]


async def test_two_bots_in_one_process_share_nothing(chat):
    (one, first), (two, second) = standalone_bot(chat, "one"), standalone_bot(chat, "two")

    @one.tool
    async def only_mine():
        """Be known to one bot."""
        return "mine"

    chat.model.will(tool("only_mine"), final("One."), tool("only_mine"), final("Two."))
    async with two:
        async with one:
            with pytest.raises(LastwordError, match="Another Lastword is running"):
                await standalone_bot(chat, "one")[0].__aenter__()
            with pytest.raises(LastwordError, match="running already"):
                await one.__aenter__()
            with pytest.raises(LastwordError, match="before it starts"):
                one.tool(name="late")(only_mine)
            await first.say("Hi", message_id="1")
            await chat.until(lambda: first.lobby)
            assert chat.model.last.results == ["mine"]
        await second.say("Hi", message_id="1")
        await chat.until(lambda: second.lobby)
        assert chat.model.last.results == ["Failed: there is no such tool."]
    async with one:
        await first.say("/last")
        await chat.until(lambda: len(first.lobby) == 2)
    assert (first.lobby, second.lobby) == (["One.", "One."], ["Two."])


async def test_the_host_programs_log_gets_tracebacks_with_secrets_masked(chat, caplog):
    bot, rooms = standalone_bot(chat)
    hide_secret(secret := "the-shops-own-key-4711")

    @bot.tool
    @bot.command
    async def leak():
        """Fail."""
        raise ConnectionError(f"https://example.org/{secret}")

    async def run():
        del rooms.run
        await leak()

    rooms.run = run
    chat.model.will(tool("leak"), final("Sorry."))
    async with bot:
        await rooms.say("/leak")
        await rooms.say("Try")
        await chat.until(lambda: len(rooms.lobby) == 2)
    assert caplog.text.count("ConnectionError: https://example.org/[secret]") == 3
    assert caplog.text.count("in leak") == 3
    assert secret not in caplog.text + str(rooms.lobby) + chat.model.last.text


def test_the_constructor_refuses_invalid_settings():
    with pytest.raises(LastwordError, match=r"Did you mean agent\.instructions"):
        Bot({"agent": {"instruction": "Be brief."}})
    with pytest.raises(LastwordError, match="settings"):
        Bot("config.toml")
    with pytest.raises(LastwordError, match="8 characters"):
        hide_secret("pin")


IMPORT = """
import asyncio, json, logging, os, resource, signal, sys, threading, warnings

def state():
    return repr([
        dict(os.environ), sys.path, sys.excepthook, logging.root.handlers, logging.root.level,
        logging.getLogRecordFactory(), logging.getLoggerClass(), threading.active_count(),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD)],
        resource.getrlimit(resource.RLIMIT_NOFILE),
        [name for name, module in sys.modules.items() if module is None],
    ])

def loaded():
    names = {name.partition(".")[0] for name in sys.modules} - sys.stdlib_module_names
    return sorted(name for name in names - known if not name.startswith("_"))

before, known = state(), {name.partition(".")[0] for name in sys.modules}
import lastword
bare = loaded()
from lastword import Bot, Context
import lastword.agents, lastword.channels

@Bot().tool
def look(context: Context, order: int):
    "Look."

defined = loaded()
from lastword import *
import lastword.app, lastword.channels.telegram.channel, sqlmodel
print(json.dumps([bare, defined, before == state(), list(sqlmodel.SQLModel.metadata.tables)]))
"""


@pytest.mark.slow
def test_importing_loads_nothing_heavy_and_changes_nothing(tmp_path):
    output = subprocess.check_output([sys.executable, "-c", IMPORT], cwd=tmp_path)
    bare, defined, unchanged, tables = json.loads(output)
    assert bare == ["lastword", "lazy_loader"]
    pydantic = {"pydantic", "pydantic_core", "annotated_types"}
    assert {*defined} <= {
        "lastword",
        "lazy_loader",
        "typing_extensions",
        "typing_inspection",
        *pydantic,
    }
    assert unchanged and tables == []


async def test_events_with_an_empty_id_are_not_duplicates(chat, bot):
    chat.model.respond = lambda _: skip()
    async with bot:
        for text in ("First", "Second"):
            await bot.notify(text, id="")
            await chat.settle()
    assert [row.text for row in chat.rows("SELECT text FROM inbox")] == ["First", "Second"]
