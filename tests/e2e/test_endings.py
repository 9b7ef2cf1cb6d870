"""Checks that every turn ends in an answer or a notice, even after a failure or /stop."""

import os
import signal

import pytest

from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.runtime.utils import limits
from lastword.testing import (
    Gate,
    call,
    cut,
    final,
    flood_wait,
    hang,
    lost_response,
    progress,
    prose,
    provider_error,
    shell,
    together,
)


async def test_progress_is_no_answer_so_the_model_is_reminded(chat, each_agent):
    chat.model.will(progress("On it"), together(), final("Done."))
    turn = await chat.send("Do it")
    assert (chat.texts, turn.reminders) == (["On it", "Done."], 1)
    assert "ended without a final" in chat.model.last.news
    assert chat.model.last.text.count("Do it") == 1


async def test_prose_is_the_fallback_in_a_private_chat_only(chat, each_agent):
    chat.model.will(prose("4"), together())
    turn = await chat.send("2+2?")
    assert (chat.texts, turn.outcome, turn.released_by) == (["4"], "answered", "fallback")

    team = chat.user(group=True)
    chat.model.will(prose("Private thoughts"), prose("More of them"))
    turn = await team.send("@lastword_bot 2+2?")
    assert (team.texts, turn.outcome) == ([words(notices.NO_ANSWER)], "failed")


@pytest.mark.slow
async def test_provider_failures_are_put_in_plain_words(chat):
    for step, phrase in [
        (provider_error(401), "lastword login"),
        (provider_error(429), "limiting requests"),
        (provider_error("usage_limit_reached"), "usage limit"),
        (provider_error(500), "server error"),
        (provider_error(503), "server error"),
        (provider_error(400, "No <b>such</b> *thing*"), "answer: No <b>such</b> *thing*."),
        (cut(), "connection"),
        (provider_error("context_length_exceeded"), "/new"),
    ]:
        chat.model.will(step)
        turn = await chat.send("Hello")
        assert (turn.outcome, phrase in chat.texts[-1]) == ("failed", True), chat.texts[-1]
        assert "{" not in chat.texts[-1]
    chat.model.will(prose("A summary"), final("Back."))  # Codex compacts a full context by itself
    assert (await chat.send("Hello")).outcome == "answered"


async def test_an_unreachable_provider_ends_in_a_notice(chat, each_agent):
    await chat.model.__aexit__()
    await chat.send("Hello")
    assert "connection to the model provider failed" in chat.texts[-1]


@pytest.mark.slow
async def test_a_stall_ends_in_a_notice_and_the_next_message_works(chat, each_agent):
    chat.configure(agent={"stall_timeout_s": 1.5})
    chat.model.will(hang(), shell("sleep 2"), final("Slept."))
    await chat.start()
    assert (await chat.send("Hello")).outcome == "failed"
    assert (await chat.send("Sleep")).outcome == "answered"
    assert chat.texts == [words(notices.STALLED), "Slept."]


async def test_stop_ends_the_command_and_the_model_is_told(chat, each_agent, running):
    chat.model.will(shell("sleep 301", yield_time_ms=30000), final("Understood."))
    chat.post("Sleep")
    await chat.until(lambda: running("301"))
    turn = await chat.send("/stop")
    await chat.until(lambda: not running("301"))
    assert (turn.outcome, chat.texts) == ("stopped", ["Stopped."])
    await chat.send("Well?")
    assert "stopped your last turn" in chat.model.last.text
    assert len(await chat.settle()) == 2


async def test_stop_ends_sub_agents(chat, running):
    chat.model.will(shell("sleep 302", yield_time_ms=30000), when=lambda r: "Hello" not in r.text)
    chat.model.will(call("multi_agent_v1", "spawn_agent", {"message": "Sleep"}), hang())
    chat.post("Hello")
    await chat.until(lambda: running("302") and chat.model.count == 3)
    await chat.send("/stop")
    await chat.until(lambda: not running("302"))
    assert chat.model.count == 3


async def test_stop_drops_what_is_unsent(chat, each_agent):
    chat.clock.pause()
    chat.fail(flood_wait(60))
    chat.model.will(final("Too late."))
    chat.post("Hello")
    await chat.until(lambda: chat.telegram.called("sendMessage"))
    stop = chat.post("/stop")
    await chat.until(lambda: chat.turns and chat.turns[0].outcome)
    chat.clock.resume()
    await chat.turn_of(stop)
    assert chat.texts == ["Stopped."]


async def test_stop_works_while_codex_is_frozen(chat, monkeypatch):
    await chat.start()
    monkeypatch.setattr("lastword.runtime.agents.codex.server.RESPONSE_TIMEOUT_S", 1)
    os.kill(chat.codex_supervisor.pid, signal.SIGSTOP)
    chat.post("Hello")
    await chat.until(lambda: chat.turns)
    await chat.send("/stop")
    assert chat.texts == ["Stopped."]
    chat.model.will(final("Back."))
    assert (await chat.send("Again")).outcome == "answered"


async def test_stop_works_before_the_turn_has_started_in_codex(chat, shim):
    shim(delay_reply={"turn/start": 0.5})
    gate = Gate()
    chat.model.will(gate, final("Too late."), final("Next."))
    chat.post("Hello")
    await gate.reached()
    await chat.send("/stop")
    gate.open()
    await chat.send("Again")
    assert chat.texts == ["Stopped.", "Next."]


async def test_the_last_command_fetches_an_answer_that_the_outbox_gave_up_on(chat, each_agent):
    chat.fail(lost_response(), text="The answer", times=3)
    chat.model.will(final("The answer."))
    turn = await chat.send("Hello")
    assert (turn.outcome, turn.model_requests) == ("failed", 1)
    assert ["may be a repeat" in text for text in chat.texts] == [False, True, True, False]
    assert "/last" in chat.texts[-1]
    await chat.send("/last")
    assert chat.texts[-1] == "The answer."


@pytest.mark.parametrize("finishes", [True, False])
async def test_a_looping_model_cannot_flood_the_chat(chat, finishes):
    chat.use_fake_agent()
    chat.configure(agent={"status_after_s": 3600})
    steps = [f"Step {n}" for n in range(limits.CALLS_PER_TURN + (-1 if finishes else 1))]
    loop = map(progress, steps)
    chat.model.will(together(*loop, final("Done.")))
    await chat.send("Go")
    assert chat.texts == [
        *steps[: limits.SENDS_PER_TURN],
        "Done." if finishes else words(notices.LOOPING),
    ]


async def test_codex_is_not_restarted_for_being_slow_to_obey_an_interrupt(chat, shim):
    shim(hold={"turn/interrupt": 3})  # so the bot has to repeat the interrupt twice
    chat.model.will(gate := Gate(), hang(), final("Still here."))
    chat.post("Work")
    await gate.reached()
    pid = chat.codex_supervisor.pid
    await chat.send("/stop")
    await chat.send("Hello?")
    assert (chat.texts[-1], chat.codex_supervisor.pid) == ("Still here.", pid)
