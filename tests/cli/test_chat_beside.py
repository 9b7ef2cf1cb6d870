"""`lastword chat` beside a running bot."""

import socket
import stat
import subprocess
import sys
from functools import partial

import pytest

from lastword.channels import REPEAT_MARK
from lastword.channels.terminal.protocol import (
    Connection,
    Hello,
    InputLine,
    Print,
    connect,
    short_name,
)
from lastword.runtime.outbox.outbox import UNHEALTHY_AFTER_S
from lastword.runtime.store.reports.audit import GRACE_S, audit
from lastword.runtime.utils.errors import LastwordError
from lastword.runtime.utils.home import Home
from lastword.testing import Gate, final, shell
from tests.cli.helpers import Machine

pytestmark = pytest.mark.slow


@pytest.fixture
def lastword(chat):
    return partial(Machine.lastword, chat, "chat")


async def test_the_terminal_is_answered_during_a_telegram_turn(chat, lastword):
    """The home's path is also too long for a Unix socket, which must not matter."""
    chat.home = Home(chat.folder / ("long" * 30))
    chat.home.create()
    chat.env["LASTWORD_HOME"] = str(chat.home.path)
    chat.use_fake_agent()
    gate = Gate()
    chat.model.will(gate, final("For Ann."), when="Slow")
    chat.model.will(final("For the terminal."), when="Quick")
    chat.post("Slow")
    await gate.reached()

    result = await lastword(input="Quick\n/status\n")
    assert result.code == 0 and result.text.startswith("For the terminal.\nIdle.")
    assert stat.S_IMODE(chat.home.socket.stat().st_mode) == 0o600
    gate.open()
    await chat.receives("For Ann.")
    await chat.stop()
    assert chat.texts == ["For Ann."] and not chat.home.socket.exists()


async def test_one_terminal_connects_at_a_time_and_the_next_inherits_its_question(chat, lastword):
    chat.model.will(shell("touch ../allowed", ask="May I?"), final("Touched."))
    await chat.start()
    first = await Machine.terminal(chat, "chat")
    await first.answer("> ", "Touch it")
    await first.shows(r"3\. Deny\n> ")
    (await lastword(input="1\n")).refuses("Another `lastword chat`", str(first.process.pid))
    first.process.kill()
    await first.exit_code()

    second = await Machine.terminal(chat, "chat")
    await second.answer(r"(?s)touch \.\./allowed.*3\. Deny\n> ", "1")
    await second.shows("Touched.\n> ")
    assert (chat.folder / "allowed").exists()
    await chat.stop()
    assert await second.exit_code() == 1 and "The bot has stopped" in second.text


@pytest.mark.parametrize("leaves", ["before", "during"])
async def test_an_unprinted_answer_waits_for_the_next_terminal(chat, lastword, leaves):
    chat.use_fake_agent()
    gate = Gate()
    chat.model.will(gate, final("Here it is."))
    await chat.start()
    wire = await Connection.over(await chat.until(lambda: connect(chat.home.socket)))
    wire.send(Hello(1, "ann", False, None))
    wire.send(InputLine("Fetch it"))
    await gate.reached()
    if leaves == "during":  # the answer reaches a client that never says that it printed it
        gate.open()
        async for note in wire.packets():
            if note == Print("Here it is.", ""):
                break
    wire.close()
    await chat.send("/status")  # Once this is answered, the bot knows that the client is gone.
    gate.open()
    await chat.until(lambda: chat.rows("SELECT 1 FROM deliveries WHERE intent = 'final'"))

    chat.clock.advance(2 * UNHEALTHY_AFTER_S)
    await chat.send("/status")
    assert chat.app.engine.outbox.problem() is None
    await chat.flush()
    assert not audit(chat.home.database, chat.clock.now() + GRACE_S).findings
    await chat.restart()
    [row] = chat.rows("SELECT attempts FROM deliveries WHERE intent = 'final'")
    assert row.attempts == (leaves == "during")
    lines = (await lastword()).text.splitlines()
    assert lines == ["Here it is.", *[REPEAT_MARK] * (leaves == "during")]
    assert [turn.outcome for turn in await chat.settle()] == ["answered"]


async def test_no_event_comes_to_the_terminal_by_default(chat):
    chat.use_fake_agent()
    chat.configure(telegram={"allow_users": []})
    await chat.start()
    with pytest.raises(LastwordError, match="target: needed"):
        await chat.app.notify("Deployed", "ci", None, None)


async def test_a_terminals_workspace_is_sandboxed_like_the_configured_one(chat, lastword):
    site = chat.folder / "site"
    subprocess.run(["git", "init", "-q", site], check=True)
    chat.prompts()
    chat.settings["agent"]["prompts"] = (chat.folder / "prompts").rename(site / "prompts")
    places = ["made", ".git/hooks/made", "prompts/made", "../workspace/made"]
    chat.model.will(shell(f"touch {' '.join(places)}"), final("Tried."))
    chat.model.will(shell("touch later"), final("Again."))
    await chat.start()
    assert (await lastword("--workspace", "site", input="Try")).text.endswith("Tried.\n")
    assert [name for name in places if (site / name).exists()] == ["made"]
    assert (await lastword(input="And here")).text.endswith("Again.\n")
    assert [(folder / "later").exists() for folder in (chat.workspace, site)] == [True, False]


async def test_a_workspace_that_the_sandbox_cannot_guard_is_refused(chat, lastword):
    chat.use_fake_agent()
    for folder in (chat.workspace / "inner", chat.folder / "tools/bin"):
        folder.mkdir(parents=True)
    chat.env["PATH"] += f":{chat.folder}/tools/bin"
    await chat.start()
    reasons = {
        "nowhere": "is not a folder",
        "lastword": "hidden from the agent",
        "workspace/inner": "swap it for a link",
        "tools": "PATH leads into",
    }
    for folder, reason in reasons.items():
        (await lastword("--workspace", folder, input="Hello")).refuses(reason)
    assert not chat.turns


@pytest.mark.parametrize("approved", [False, True])
async def test_a_sandboxed_command_cannot_reach_the_terminal_socket(chat, approved):
    """The home is inside a readable folder. A socket beside the home serves as the control."""
    chat.configure(agent={"network": True, "readable": [chat.folder]})
    (chat.workspace / "knock.py").write_text(
        "import os, socket, sys\n"
        "os.chdir('..')\n"
        "for path in sys.argv[1:]:\n"
        "    print(path, socket.socket(socket.AF_UNIX).connect_ex(path) == 0)\n"
    )
    knock = f"{sys.executable} knock.py other.sock lastword/chat.sock"
    chat.model.will(shell(knock, ask="Knock" if approved else None), final("Knocked."))
    await chat.start()
    (await chat.until(lambda: connect(chat.home.socket))).close()
    with socket.socket(socket.AF_UNIX) as other, short_name(chat.folder / "other.sock") as name:
        other.bind(name)
        other.listen()
        asked = chat.post("Knock")
        if approved:
            await chat.press("Allow")
        await chat.turn_of(asked)
    assert "other.sock True\nlastword/chat.sock False" in chat.model.last.news
