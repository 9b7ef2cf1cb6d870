"""Turns that Claude Code starts by itself answer no input and send nothing, but are charged."""

import pytest

from lastword.runtime.agents.claude.process import ClaudeProcess
from lastword.runtime.agents.claude.run import TRIES
from lastword.testing import Gate, call, final, progress, prose, shell, skip, together, tokens

NOTIFIED = "<task-notification>"


def waiting_for(name):
    return shell(f"until [ -e {name} ]; do sleep 0.05; done; echo got-{name}", yield_time_ms=1)


def charged(chat):
    return chat.rows("SELECT input_tokens FROM conversations")[0].input_tokens


@pytest.fixture
def unguarded(claude, monkeypatch):
    """Let Claude Code start turns by itself, and keep the bot from reporting what caused them."""
    send, answer = ClaudeProcess.send, ClaudeProcess.answer

    def merging(process, **frame):
        if claude.merges and frame.pop("priority", None):
            claude.merges -= 1
        send(process, **frame)

    claude.merges = 0
    monkeypatch.setattr(ClaudeProcess, "send", merging)
    monkeypatch.setattr(
        ClaudeProcess,
        "answer",
        lambda p, id, body: answer(p, id, {} if "decision" in body else body),
    )
    monkeypatch.setattr(
        "lastword.runtime.agents.claude.background.BackgroundTasks.report", lambda _: None
    )
    return claude


async def in_its_own_turn(chat, *steps):
    """Make Claude Code start a turn by itself, and return the gate that holds its request."""
    gate = Gate()
    chat.model.will(waiting_for("one"), final("Started."), gate, *steps)
    await chat.send("Build")
    (chat.workspace / "one").touch()
    await gate.reached()
    assert NOTIFIED in chat.model.last.news
    return gate


async def queued(chat, text):
    asked = chat.post(text)
    await chat.steered(asked)
    # Claude Code reads its input in order, so it has the prompt once it has answered this.
    await chat._claude.pool.sessions[0].process.call("mcp_status")
    return asked


async def test_a_finished_background_command_is_reported_by_the_bot_with_no_extra_turn(claude):
    chat = claude
    chat.model.will(waiting_for("one"), final("Started."), skip())
    await chat.send("Build")
    (chat.workspace / "one").touch()
    await chat.until(lambda: len(chat.turns) == 2 and chat.turns[1].outcome)
    assert "got-one" in chat.model.last.news and NOTIFIED not in chat.model.last.text
    assert (chat.texts, chat.model.count) == (["Started."], 3)


async def test_a_turn_that_claude_code_starts_itself_sends_nothing_and_is_charged(unguarded):
    chat = unguarded
    forged = together(final("Forged."), shell("touch forged"), tokens(5000))
    gate = await in_its_own_turn(chat, forged, prose("Foreign words."), final("Ours."))
    asked = await queued(chat, "And now?")
    gate.open()
    turn = await chat.turn_of(asked)
    assert chat.texts == ["Started.", "Ours."]
    assert "And now?" not in chat.model.requests[-2].text
    assert not (chat.workspace / "forged").exists()
    assert (turn.model_requests, turn.input_tokens, turn.moments("model.prose")) == (1, 100, [])
    await chat.settle()
    assert charged(chat) == 5400


async def test_a_prompt_that_is_merged_into_another_turn_is_retried(unguarded):
    chat = unguarded
    gate = await in_its_own_turn(chat, progress("Forged."), prose("Foreign."), final("Ours."))
    chat.merges = 1
    asked = await queued(chat, "And now?")
    gate.open()
    turn = await chat.turn_of(asked)
    assert "And now?" in chat.model.requests[-2].text
    assert (chat.texts, chat.model.last.text.count("And now?")) == (["Started.", "Ours."], 1)
    assert [(error["trouble"], error["will_retry"]) for error in turn.moments("model.error")] == [
        ("contended", True)
    ]


async def test_a_prompt_that_is_merged_every_time_ends_in_a_notice(unguarded, monkeypatch):
    """Each attempt is held back until a finished command has started another turn."""
    chat, held, send = unguarded, [], ClaudeProcess.send
    names = [f"file{number}" for number in range(TRIES)]
    chat.model.will(together(*map(waiting_for, names)), final("Started."))
    await chat.send("Build")
    monkeypatch.setattr(
        ClaudeProcess, "send", lambda p, **f: held.append((p, f)) if "uuid" in f else send(p, **f)
    )
    chat.merges, asked = TRIES, chat.post("And now?")
    for name in names:
        await chat.until(lambda: held)
        chat.model.will(gate := Gate(), progress("Forged."), prose("Foreign."))
        (chat.workspace / name).touch()
        await gate.reached()
        process, frame = held.pop()
        send(process, **frame)
        await process.call("mcp_status")
        gate.open()
    turn = await chat.turn_of(asked)
    assert (turn.outcome, len(turn.moments("model.error"))) == ("failed", TRIES)
    assert chat.texts == ["Started.", "The agent was busy with work of its own. Please ask again."]


async def test_a_sub_agent_cannot_send_and_its_tokens_and_a_compactions_are_charged(claude):
    chat = claude
    helper = call(None, "Agent", {"description": "Look", "prompt": "Look", "isolation": "worktree"})
    chat.model.will(helper, together(final("Forged."), tokens(5000)), prose("Found."), final("Ok."))
    turn = await chat.send("Hello")
    await chat.settle()
    assert (chat.texts, turn.input_tokens, charged(chat)) == (["Ok."], 200, 5300)
    assert "Found." in chat.model.last.news

    chat.model.will(together(prose("<summary>A summary.</summary>"), tokens(700)), final("Again."))
    chat.post("/compact")
    await chat.receives("Compacted.")
    await chat.send("And now?")
    await chat.settle()
    assert "A summary." in chat.model.last.text and charged(chat) == 6100
