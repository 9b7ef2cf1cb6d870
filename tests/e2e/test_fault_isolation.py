"""Checks that a fault of Codex or the provider in one turn does not harm other turns."""

import pytest

from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.testing import Gate, final, hang, progress, prose, together, tokens
from tests.polling import eventually


@pytest.mark.parametrize("sandbox", ["workspace", "off"])
async def test_a_moved_codex_home_gets_a_notice_and_works_again_once_restored(chat, sandbox):
    chat.configure(agent={"sandbox": sandbox})
    chat.model.will(final("One."), final("Two."))
    await chat.send("Remember 42")
    # Codex would make the folder again while it saves the thread's title or opens a spare thread.
    await (await chat.codex_supervisor.connected()).spare.wait()
    titles = chat.codex_home / "session_index.jsonl"
    await eventually(lambda: titles.exists() and titles.read_text())
    away = chat.codex_home.rename(chat.folder / "away")
    for person in (chat.owner, chat.user("Bob")):
        await person.send("Hello")
        assert f"{chat.codex_home} has been moved" in person.texts[-1]
    await chat.crash_codex()
    await chat.send("Hello")
    assert "has been moved" in chat.texts[-1] and not chat.codex_home.exists()
    away.rename(chat.codex_home)
    await chat.send("Well?")
    assert (chat.texts[-1], chat.model.last.thread) == ("Two.", chat.model.requests[0].thread)


@pytest.mark.parametrize(
    ("method", "step"),
    [
        ("item/completed", together(prose("ODD"), hang())),
        ("item/tool/call", together(progress("ODD"), hang())),
        ("turn/completed", prose("ODD")),
    ],
)
async def test_a_malformed_message_from_codex_fails_only_its_turn(chat, shim, method, step):
    shim(garble="ODD", method=method)
    chat.model.will(gate := Gate(), final("Bob's."), step, final("Back."))
    asked = chat.user("Bob").post("Hello")
    await gate.reached()
    await chat.send("Hello")
    gate.open()
    turn = await chat.turn_of(asked)
    assert (turn.outcome, turn.recoveries) == ("answered", 0)
    await chat.send("Again")
    assert chat.texts == [words(notices.BUG), "Back."]


async def test_token_counts_too_large_for_the_database_fail_no_turn(chat):
    for person in ("Ann", "Bob", "Ann"):
        chat.model.will(together(final("Here."), tokens(2**62, 10)))
        await chat.user(person).send("Hello")
        await chat.user(person).send("/new")
    assert [turn.outcome for turn in await chat.settle()] == ["answered"] * 3


async def test_a_turn_that_a_fault_in_the_agent_cuts_off_is_recovered(chat):
    chat.model.will(hang(), final("Back."))
    asked = chat.post("Hello")
    await chat.until(lambda: chat.model.count)

    async def fault():
        raise KeyError("row 17")

    chat.codex_supervisor.tasks.spawn(fault())
    turn = await chat.turn_of(asked)
    assert (chat.texts, turn.recoveries, turn.reminders) == (["Back."], 1, 0)
