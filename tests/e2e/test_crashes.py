"""Checks that the chat still gets its last word when Lastword or the agent crashes."""

import asyncio
import resource
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from lastword import Bot
from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import Gate, Stage, final, flood_wait, hang, progress


@pytest.mark.parametrize("who", ["agent", "lastword"])
async def test_a_turn_is_recovered_after_a_crash(chat, each_agent, who):
    chat.model.will(progress("Half way"), hang(), final("Done."))
    asked = chat.post("Do the work")
    await chat.until(lambda: chat.model.count == 2)
    await (chat.crash_agent() if who == "agent" else chat.restart(crash=True))
    turn = await chat.turn_of(asked)
    assert (chat.texts, turn.recoveries) == (["Half way", "Done."], 1)
    assert "cut off" in chat.model.last.news and "<sent>Half way</sent>" in chat.model.last.news
    assert chat.model.last.text.count("Do the work") == 1


@pytest.mark.slow
async def test_an_orderly_stop_uses_up_no_recovery(chat, each_agent):
    chat.model.will(hang(), hang(), hang(), final("Done."))
    asked = chat.post("Do the work")
    for count in (1, 2, 3):
        await chat.until(lambda count=count: chat.model.count == count)
        await chat.restart()
    turn = await chat.turn_of(asked)
    assert (chat.texts, turn.recoveries) == (["Done."], 0)


@pytest.mark.parametrize("arrives", [True, False])
async def test_a_final_cut_off_mid_send_is_resent_with_a_mark_and_no_rerun(
    chat, each_agent, arrives
):
    gate = chat.telegram.hold(arrives=arrives)
    chat.model.will(final("The answer."), final("Next."))
    asked = chat.post("Hello")
    await gate.reached()
    await chat.restart(crash=True)
    turn = await chat.turn_of(asked)
    assert (turn.outcome, chat.model.count, len(chat.texts)) == ("answered", 1, 1 + arrives)
    assert "↻ may be a repeat" in chat.texts[-1]
    await chat.send("And?")
    assert "did reach the chat" in chat.model.last.news


async def test_a_flood_wait_outlives_a_crash_and_delays_no_other_chat(chat, each_agent):
    chat.clock.pause()
    bob = chat.user("Bob")
    chat.fail(flood_wait(900), chat=chat.owner.id)
    chat.model.will(final("For Ann."), final("For Bob."))
    asked = chat.post("Hello")
    await chat.until(lambda: chat.turns and chat.turns[0].attempts)
    calls = len([call for call in chat.telegram.calls if call.chat == chat.owner.id])
    await chat.restart(crash=True)
    await bob.send("Hello")
    assert len([call for call in chat.telegram.calls if call.chat == chat.owner.id]) == calls
    chat.clock.advance(900)
    await chat.turn_of(asked)
    assert (chat.texts, bob.texts) == (["For Ann."], ["For Bob."])


async def test_an_agent_crash_while_the_final_is_being_sent_reruns_nothing(chat, each_agent):
    gate = chat.telegram.hold()
    chat.model.will(final("The answer."))
    asked = chat.post("Hello")
    await gate.reached()
    await chat.crash_agent()
    gate.open()
    turn = await chat.turn_of(asked)
    assert (chat.texts, turn.outcome, turn.recoveries) == (["The answer."], "answered", 0)


async def test_what_came_while_the_bot_was_down_is_answered_once(chat, each_agent):
    chat.model.will(final("One."), final("Two."))
    await chat.send("First")
    await chat.crash()
    await chat.turn_of(chat.post("Second"))
    await chat.restart(crash=True)
    await chat.settle()
    assert chat.texts == ["One.", "Two."]


@pytest.mark.slow
async def test_a_message_that_always_crashes_codex_fails_alone(chat, shim):
    shim(poison="POISON")
    bob, gate = chat.user("Bob"), Gate()

    async def respond(request):
        if "Patient" in request.text:
            await gate.pass_through()
        return final("Fine.")

    chat.model.respond = respond
    waiting = bob.post("Patient")
    await gate.reached()
    poison = chat.post("POISON")
    await chat.until(lambda: chat.turns[0].recoveries == 2)
    gate.open()
    turn = await chat.turn_of(poison)
    assert chat.texts == [words(notices.CRASHED)] and 2 <= turn.recoveries <= 4
    assert (await chat.turn_of(waiting)).outcome == "answered"
    assert (await chat.send("Hello")).outcome == "answered"


@pytest.mark.parametrize("who", ["agent", "bot"])
@pytest.mark.parametrize(
    ("people", "crashes", "outcome"), [(1, 3, "failed"), (2, 4, "answered"), (2, 5, "failed")]
)
async def test_turns_that_crash_together_get_more_tries(chat, who, people, crashes, outcome):
    chat.use_fake_agent()
    gate = Gate()

    async def respond(request):
        await gate.pass_through()
        return final("Fine.")

    chat.model.respond = respond
    asked = [chat.user(name).post("Hello") for name in ("Ann", "Bob")[:people]]
    for crash in range(1, crashes + 1):
        await chat.until(lambda crash=crash: chat.model.count == people * crash)
        await chat.until(lambda crash=crash: {turn.tries for turn in chat.turns} == {crash})
        await (chat.crash_agent() if who == "agent" else chat.restart(crash=True))
    gate.open()
    assert {(await chat.turn_of(message)).outcome for message in asked} == {outcome}


async def test_a_thread_that_the_agent_has_lost_is_replaced_and_seeded(chat, each_agent):
    chat.model.will(final("Noted: 42."), final("It was 42."))
    await chat.send("Remember the number")
    await chat.stop()
    shutil.rmtree(
        chat.codex_home / "sessions" if each_agent == "codex" else chat.home.path / "claude"
    )
    await chat.turn_of(chat.post("What was it?"))
    first, second = chat.model.requests
    assert first.thread != second.thread
    assert "Remember the number" in second.text and "<sent>Noted: 42.</sent>" in second.text


async def test_a_second_bot_on_the_same_home_is_refused(chat):
    await chat.start()
    with pytest.raises(LastwordError, match="Another Lastword is running"):
        async with Bot(chat.settings, home=chat.home.path):
            pass


async def test_nothing_is_acknowledged_while_the_database_is_locked(chat, caplog, monkeypatch):
    monkeypatch.setattr("lastword.runtime.store.writer.LOCKED_FOR_S", 0)
    await chat.settle()
    other = sqlite3.connect(chat.home.database, isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    chat.model.will(final("Stored at last."))
    asked = chat.post("Hello")
    await chat.until(lambda: "Cannot write to the database" in caplog.text)
    assert chat.telegram.updates.pending and not chat.model.count
    other.close()
    await chat.turn_of(asked)
    assert chat.texts == ["Stored at last."]


@pytest.mark.slow
async def test_nothing_is_acknowledged_while_the_disk_is_full(tmp_path):
    async with Stage(tmp_path) as stage:
        stage.model.will(final("Stored at last."))
        bot = await stage.spawn("run", stderr=subprocess.PIPE)
        ann = stage.telegram.person()
        ann.post("/model")  # answered once Codex is up, which must not inherit the limit
        await ann.receives()
        await stage.until(lambda: stage.rows("SELECT 1 FROM deliveries WHERE state = 'confirmed'"))
        room = resource.prlimit(bot.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        ann.post("Hello")
        await asyncio.wait_for(bot.stderr.readuntil(b"Cannot write to the database"), 30)
        assert stage.telegram.updates.pending and not stage.model.count
        resource.prlimit(bot.pid, resource.RLIMIT_FSIZE, room)
        assert (await ann.receives()).text == "Stored at last."


async def test_a_stale_delivery_note_is_not_repeated_to_the_model(chat, each_agent):
    chat.model.will(final("One."), progress("Looking"), hang(), final("Two."))
    await chat.send("First")
    for text in ("Second", None):
        await chat.stop()
        with closing(sqlite3.connect(chat.home.database)) as db, db:
            # The second time, this imitates a kill before the bot committed clearing the note.
            db.execute("UPDATE conversations SET note = 'arrived'")
        await chat.start()
        if text:
            chat.post(text)
            await chat.until(lambda: chat.model.count == 3)
    await chat.settle()
    assert chat.texts[-1] == "Two." and chat.model.last.text.count("did reach the chat") == 1
