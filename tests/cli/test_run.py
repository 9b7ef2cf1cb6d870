"""`lastword run`, as a process of its own."""

import json
import signal
import sqlite3
from contextlib import closing
from subprocess import PIPE

import pytest

from lastword.testing import Gate, final, progress, shell

pytestmark = pytest.mark.slow


async def test_run_delivers_progress_runs_a_command_and_sends_the_final(stage):
    gate = Gate()
    stage.configure(log={"format": "json", "level": "debug"})
    stage.model.will(progress("Looking"), shell("echo $((6 * 7))"), gate, final("It is 42."))
    bot = await stage.spawn("run", stderr=PIPE)
    ann = stage.telegram.person()
    stage.telegram.person(666, "Eve").post("Let me in")
    ann.post("What is 6 times 7?")

    await gate.reached()
    assert ann.texts == ["Looking"] and "\n42" in stage.model.last.news
    with closing(sqlite3.connect(stage.home.database)) as db:
        query = "SELECT conversation, outcome, released_by FROM turns"
        await stage.until(lambda: db.execute(query).fetchall() == [(ann.address, None, None)])
        gate.open()
        answered = [(ann.address, "answered", "explicit_final")]
        await stage.until(lambda: db.execute(query).fetchall() == answered)
    assert ann.texts == ["Looking", "It is 42."]

    second = await stage.lastword("run")
    second.refuses("Another Lastword is running")

    bot.terminate()
    log = (await bot.communicate())[1].decode()
    assert stage.model.count == stage.turns[0].model_requests == 3
    records = [json.loads(line) for line in log.splitlines()]
    (ended,) = [record for record in records if "explicit_final" in record["message"]]
    assert (ended["turn"], ended["conversation"]) == (stage.turns[0].id, ann.address)
    assert "user 666" in log and stage.telegram.token not in log


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_stops_the_bot_mid_command_and_leaves_no_process(stage, how):
    stage.model.will(shell("sleep 600", yield_time_ms=30_000))
    bot = await stage.spawn("run", stderr=PIPE)
    stage.telegram.person().post("Wait")
    await stage.until(stage.sleeping)
    bot.send_signal(how)
    log = (await bot.communicate())[1].decode()
    assert bot.returncode == 0
    assert [line.split()[2] for line in log.splitlines()] == ["info"]
    await stage.until(lambda: not stage.processes(), "the processes to end")


def cut_short(stage):
    stage.home.config.write_text(f'[telegram]\ntoken = "{stage.telegram.token}\n')


BAD_INPUT = {
    "no token": (lambda s: s.configure(telegram={"token": None}), "No bot token", "lastword init"),
    "rejected token": (
        lambda s: s.configure(telegram={"token": s.telegram.token + "x"}),
        "rejected the bot token",
        "@BotFather",
    ),
    "bad toml": (cut_short, "not valid TOML", "line 2"),
    "unknown key": (
        lambda s: s.configure(telegram={"tokn": s.telegram.token}),
        "unknown key telegram.tokn",
        "Did you mean telegram.token?",
    ),
    "no workspace": (lambda s: s.workspace.rmdir(), "is not a folder", "agent.workspace"),
    "no login": (lambda s: s.need_login(), "not logged in", "lastword login"),
    "no sandbox": (lambda s: s.break_sandbox(), "No permissions to create", "user namespaces"),
}


@pytest.mark.parametrize("case", BAD_INPUT)
async def test_bad_input_names_the_cause_and_the_fix(stage, case):
    spoil, cause, fix = BAD_INPUT[case]
    spoil(stage)
    (await stage.lastword("run")).refuses(cause, fix)
    await stage.until(lambda: not stage.processes(), "the processes to end")
