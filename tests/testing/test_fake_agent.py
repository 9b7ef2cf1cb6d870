"""Tests the kit's in-process fake agent."""

import pytest

from lastword.testing import (
    Gate,
    cut,
    final,
    progress,
    prose,
    provider_error,
    shell,
    together,
    tokens,
)


async def test_it_follows_the_script_with_no_codex(chat, processes_in):
    chat.use_fake_agent()
    chat.model.will(prose("Hm."), together(progress("A"), final("B"), tokens(700, 7, cached=5)))
    turn = await chat.send("Hi")
    assert (chat.texts, turn.released_by, turn.reminders) == (["A", "B"], "explicit_final", 1)
    assert (turn.model_requests, turn.input_tokens) == (2, 800)
    assert "chat.message" in chat.model.last.tools
    assert processes_in(chat.codex_home) == []


async def test_it_asks_before_a_command_and_runs_none(chat):
    chat.use_fake_agent()
    chat.model.will(*[shell("touch made", ask="To make it")] * 2, final("Done."))
    asked = chat.post("Make it")
    for label in ("Deny", "Allow"):
        await chat.press(label, on=await chat.receives("touch made"))
    await chat.turn_of(asked)
    assert chat.model.last.results == ["The command was denied.", "The fake agent runs no command."]
    assert not (chat.workspace / "made").exists()


async def test_it_is_steered_keeps_its_thread_over_a_restart_and_can_lose_it(chat):
    agent, gate = chat.use_fake_agent(), Gate()
    chat.model.will(gate, progress("On it"), final("One."), final("Two."), final("Three."))
    asked = chat.post("First")
    await gate.reached()
    await chat.steered(chat.post("Second"))
    gate.open()
    assert len((await chat.turn_of(asked)).inputs) == 2
    await chat.restart()
    await chat.send("Third")
    agent.forget()
    await chat.send("Fourth")
    *kept, new = (request.thread for request in chat.model.requests)
    assert len(set(kept)) == 1 and new not in kept
    assert "Two." in chat.model.last.text


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (provider_error("usage_limit_reached"), "limit"),
        (provider_error("context_length_exceeded"), "/new"),
        (cut(), "connection"),
    ],
    ids=repr,
)
async def test_a_failure_of_the_model_gets_its_notice(chat, step, words):
    chat.use_fake_agent()
    chat.model.will(step)
    assert (await chat.send("Hi")).outcome == "failed"
    assert words in chat.texts[0]
