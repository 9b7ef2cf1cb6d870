"""Tests the `chat` fixture's ways to send, wait, crash and report mistakes."""

import os
import socket
import sqlite3
from contextlib import closing

import pytest
from pydantic import ValidationError

import lastword.testing
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import (
    Chat,
    Gate,
    Stage,
    cut,
    final,
    hang,
    lost_request,
    lost_response,
    message,
    progress,
    provider_error,
    server_error,
    shell,
    skip,
    together,
    tokens,
)


def test_every_public_name_can_be_imported():
    assert all(getattr(lastword.testing, name) for name in lastword.testing.__all__)
    with pytest.raises(ImportError):
        from lastword.testing import Json  # noqa: F401


async def test_users_can_send_files_voice_notes_and_events(chat):
    chat.model.will(message("Read."), final("Heard."), skip())
    bob = chat.user("Bob")
    assert await chat.stranger().send("Let me in") is None
    assert await chat.send("/status") is None
    assert len(chat.texts) == 1

    assert (await bob.send(file=("a.txt", b"abc"))).released_by == "omitted_final"
    assert [path.read_bytes() for path in chat.workspace.rglob("a.txt")] == [b"abc"]
    await bob.send(voice="buy some milk")
    assert "buy some milk" in chat.model.last.news
    assert (await bob.event("Build passed")).outcome == "silent"
    assert bob.texts == ["Read.", "Heard."]


async def test_conversations_follow_separate_scripts_and_a_button_can_be_pressed(chat):
    chat.configure(agent={"status_after_s": 0.05})
    gate = Gate()
    chat.model.will(gate, hang(), when="slow one")
    chat.model.will(together(progress("A"), final("B"), tokens(700, 7)))
    slow = chat.post("The slow one")
    await gate.reached()
    bob = chat.user("Bob")
    turn = await bob.send("Quick")
    assert (bob.texts, turn.model_requests, turn.input_tokens) == (["A", "B"], 1, 700)
    await chat.press("Stop")
    assert (await chat.turn_of(slow)).outcome == "stopped"


async def test_send_waits_for_a_notice_that_is_retried(chat):
    chat.model.will(provider_error(500), cut())
    chat.fail(server_error(), lost_request())
    turn = await chat.send("Hi")
    assert (turn.outcome, turn.attempts) == ("failed", ["server_error", "lost", "confirmed"])
    assert len(chat.texts) == 1
    chat.block()
    assert (await chat.send("Again")).attempts == ["unreachable"]


async def test_a_test_can_crash_codex_and_the_bot_and_no_process_is_left(chat, processes_in):
    one, two = Gate(), Gate()
    chat.model.will(one, hang(), two, hang(), shell("echo back"), final("Done."))
    asked = chat.post("Work")
    await one.reached()
    await chat.crash_codex()
    await two.reached()
    await chat.flush()
    await chat.restart(crash=True)
    turn = await chat.turn_of(asked)
    assert (turn.recoveries, chat.texts) == (2, ["Done."])
    assert "back" in chat.model.last.results[-1]
    assert processes_in(chat.codex_home)
    await chat.crash()
    assert processes_in(chat.codex_home) == []


async def test_a_paused_clock_holds_a_back_off_until_it_is_advanced(chat):
    chat.model.will(final("Done."))
    chat.fail(lastword.testing.flood_wait(600))
    chat.clock.pause()
    asked = chat.post("Hi")
    await chat.until(lambda: any(wait > 590 for wait in chat.clock.slept))
    assert chat.texts == []
    chat.clock.advance(600)
    assert (await chat.turn_of(asked)).attempts == ["flood_wait", "confirmed"]


async def test_a_mistake_in_using_the_kit_raises_a_clear_error_at_once(chat):
    with pytest.raises(TypeError, match="is not a step"):
        chat.model.will("Hello")
    chat.configure(agent={"colour": "red"})
    with pytest.raises(ValidationError, match="colour"):
        await chat.send("Hi")
    chat.configure(agent={"colour": None})
    chat.prompts(nonsense="x")
    with pytest.raises(LastwordError, match="replaces no prompt"):
        await chat.start()
    chat.configure(agent={"prompts": None})
    await chat.start()
    with pytest.raises(RuntimeError, match="The bot is running"):
        chat.configure(agent={"network": True})
    chat.patience_s = 0.01
    with pytest.raises(AssertionError, match="in vain for 'Allow'"):
        await chat.press("Allow")


async def test_a_fault_that_could_never_happen_is_refused(chat):
    with pytest.raises(TypeError, match="Call each fault"):
        chat.fail(lost_response)
    with pytest.raises(ValueError, match="no method 'sendMesage'"):
        chat.fail(lost_response(), method="sendMesage")


async def test_there_are_no_turns_while_the_first_migration_runs(tmp_path):
    async with Stage(tmp_path) as stage:
        with closing(sqlite3.connect(stage.home.database)) as migrating:
            migrating.executescript("PRAGMA journal_mode = WAL; BEGIN; CREATE TABLE turns (id)")
            assert stage.turns == []


async def test_a_chat_without_the_fixture_bypasses_the_proxy(tmp_path, monkeypatch):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{closed_port.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "example.org")
        async with Chat(tmp_path) as chat:
            chat.use_fake_agent()
            chat.model.will(final("Hello."))
            await chat.send("Hello")
            assert chat.texts == ["Hello."]
    assert os.environ["no_proxy"] == "example.org"
