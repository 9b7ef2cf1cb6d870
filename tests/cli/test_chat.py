"""`lastword chat`."""

import signal
from subprocess import PIPE

import pytest

from lastword.testing import call, final, hang, progress, shell

pytestmark = pytest.mark.slow


async def test_terminal_chat_shows_markdown_and_handles_approvals_and_ctrl_c(stage):
    stage.configure(
        agent={"status_after_s": 0.2},
        telegram={"webhook_url": f"{stage.transcriber.url}/telegram"},
        http={"port": stage.model.port},  # taken, so listening would fail
        sources={"peer": {"command": "touch", "args": [str(stage.folder / "started")]}},
        schedules={"broken": {"cron": "never", "prompt": "Hello"}},
    )
    stage.model.will(
        progress("**Looking** at [docs](https://example.org/a):\n- `a*b`\n\n|x|y|\n|-|-|\n|10|2|"),
        shell("touch ../allowed", ask="May I?"),
        shell("touch ../denied", ask="And this?"),
        final("List<String> \x1b[2J done"),
        shell("sleep 600", yield_time_ms=30_000),
    )
    stage.env |= {"TERM": "xterm", "NO_COLOR": ""}
    screen = await stage.terminal("chat")
    await screen.answer("> ", "Touch two files")
    await screen.shows(
        r"\x1b\[1mLooking\x1b\[0m at .*docs.* \(https://example.org/a\):\n\n• \S+a\*b"
    )
    await screen.shows(r"x   y.*\n.*──  ─.*\n.*10  2")
    await screen.answer(r"(?s)touch \.\./allowed.*1\. Allow\n.*3\. Deny\n> ", "1")
    await screen.answer(r"(?s)\[Allowed.*touch \.\./denied.*3\. Deny\n> ", "deny")
    await screen.answer(r"List<String> \\x1b\[2J done\n> ", "/status")
    assert (stage.folder / "allowed").exists() and not (stage.folder / "denied").exists()
    assert '<channel source="terminal"' in stage.model.last.text

    await screen.answer(r"(?s)Idle.*> ", "Wait")
    await screen.shows("… Running .*sleep 600")
    screen.type("\x03")
    await screen.shows("Stopped.\n> ")
    await stage.until(lambda: not stage.sleeping())
    screen.type("\x04")
    assert await screen.exit_code() == 0
    assert [(turn.conversation, turn.outcome) for turn in stage.turns] == [
        ("terminal:local", "answered"),
        ("terminal:local", "stopped"),
    ]
    assert not stage.telegram.calls and not (stage.folder / "started").exists()
    await stage.until(lambda: not stage.processes(), "the processes to end")


async def test_piped_input_works_with_no_config(stage):
    """Each line waits for its turn, and an approval that nobody can answer is not given."""
    stage.remove_config()
    stage.env["PYTHONIOENCODING"] = "ascii"
    options = [{"label": name, "description": name} for name in ("Red", "Blue")]
    question = {"id": "q", "header": "Colour", "question": "Which?", "options": options}
    (stage.workspace / "note.txt").write_text("Hello")
    stage.model.will(
        call(None, "request_user_input", {"questions": [question]}),
        final("Green it is. ✓", files=["note.txt"]),
        shell("touch ../outside", ask="May I?"),
    )
    result = await stage.lastword("chat", input="Paint it\nGreen\n\nGo on", cwd=stage.workspace)
    assert result.code == 0
    assert "2. Blue" in result.text and "Green it is. \\u2713\nFile: " in result.text
    assert "Green" in stage.model.requests[1].results[-1]
    assert [turn.outcome for turn in stage.turns] == ["answered", "stopped"]
    assert not (stage.folder / "outside").exists()


async def test_ctrl_c_stops_the_turn_and_the_rest_of_a_pipe(stage):
    stage.model.will(shell("sleep 600", yield_time_ms=30_000))
    chat = await stage.spawn("chat", stdin=PIPE, stdout=PIPE)
    chat.stdin.write(b"Wait\nThen do more\n")
    await stage.until(stage.sleeping)
    chat.send_signal(signal.SIGINT)
    await stage.until(lambda: chat.returncode == 0, "the chat to leave")
    assert [turn.outcome for turn in stage.turns] == ["stopped"]


async def test_a_missing_workspace_is_refused(stage):
    (await stage.lastword("chat", "--workspace", "nowhere")).refuses("nowhere is not a folder")


@pytest.mark.parametrize(
    ("second", "says"), [("a", "Deleted."), ("b", "no longer one of this bot's folders")]
)
async def test_a_turn_that_was_cut_off_stays_in_its_folder(stage, second, says):
    a, b = stage.folder / "a", stage.folder / "b"
    for folder in (a, b):
        (folder / "build").mkdir(parents=True)
    stage.configure(agent={"workspace": None})
    stage.model.will(hang(), shell("rmdir build"), final("Deleted."))
    chat = await stage.spawn("chat", stdin=PIPE, cwd=a)
    chat.stdin.write(b"Delete the build folder\n")
    await stage.until(lambda: stage.model.count)
    chat.terminate()
    await chat.wait()

    result = await stage.lastword("chat", cwd=stage.folder / second)
    assert says in result.text and result.code == 0
    assert [(a / "build").exists(), (b / "build").exists()] == [says != "Deleted.", True]
