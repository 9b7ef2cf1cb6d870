"""Checks that a turn gets only its own Codex items, tool calls and tokens."""

import pytest

from lastword.runtime.agents.codex.session import IDLE_S
from lastword.testing import Gate, call, final, progress, prose, shell, skip, together, tokens
from tests.polling import eventually

SPAWN = call("multi_agent_v1", "spawn_agent", {"message": "Help out", "fork_context": True})


def is_sub_agent(request):
    return "Help out" in request.texts


def conversation_tokens(chat):
    return chat.rows("SELECT input_tokens FROM conversations")[0].input_tokens


async def test_notifications_that_precede_the_turn_start_response_are_not_lost(chat, shim):
    shim(delay_reply={"turn/start": 0.6})
    chat.model.will(shell("true"), progress("Looking"), final("Done."))
    turn = await chat.send("Hello")
    assert chat.texts == ["Looking", "Done."]
    assert (turn.model_requests, turn.input_tokens) == (3, 300)
    assert len(turn.moments("step.finished")) == 1


async def test_a_sub_agent_cannot_speak_and_is_charged_to_the_conversation(chat):
    gate = Gate()
    chat.model.will(
        together(final("From the helper"), tokens(5000)), prose("Done"), when=is_sub_agent
    )
    chat.model.will(SPAWN, gate, final("From the parent"))
    asked = chat.post("Hello")
    await chat.until(lambda: chat.model.count == 4 and conversation_tokens(chat) == 5200)
    gate.open()
    turn = await chat.turn_of(asked)
    assert (chat.texts, turn.input_tokens, conversation_tokens(chat)) == (
        ["From the parent"],
        200,
        5300,
    )
    helper = [request for request in chat.model.requests if is_sub_agent(request)][-1]
    assert "not part of the turn under way" in helper.news


async def test_a_sub_agent_may_ask_only_while_its_turn_is_under_way(chat):
    gate, late = Gate(), Gate()
    ask = shell("touch ../outside", ask="Need it")
    chat.model.will(
        ask, late, shell("touch ../late", ask="Again"), prose("Done"), when=is_sub_agent
    )
    chat.model.will(SPAWN, gate, final("Done."))
    asked = chat.post("Hello")
    await chat.press("Allow")
    await late.reached()
    gate.open()
    await chat.turn_of(asked)
    late.open()
    await chat.until(lambda: not chat.model.unused)
    assert (chat.folder / "outside").exists() and not (chat.folder / "late").exists()
    assert chat.texts[1:] == ["Done."]


async def test_a_turn_that_codex_starts_itself_reaches_nobody(chat):
    chat.model.will(final("Mine."), together(final("Foreign."), tokens(7000)), prose("Oh."))
    await chat.send("Hello")
    server = await chat.codex_supervisor.connected()
    foreign = {"threadId": chat.model.last.thread, "input": [{"type": "text", "text": "Go"}]}
    await server.rpc.call("turn/start", foreign)
    await chat.until(lambda: conversation_tokens(chat) == 7200)
    [turn] = await chat.settle()
    assert (chat.texts, turn.input_tokens, turn.model_requests) == (["Mine."], 100, 1)


async def test_usage_that_a_resume_replays_is_not_counted_again(chat):
    chat.model.will(together(final("One."), tokens(900)), final("Two."))
    await chat.send("Hello")
    await chat.restart()
    await chat.send("Again")
    assert ([turn.input_tokens for turn in chat.turns], conversation_tokens(chat)) == (
        [900, 100],
        1000,
    )
    assert len({request.thread for request in chat.model.requests}) == 1


@pytest.mark.slow
async def test_late_output_is_a_new_event_and_no_part_of_the_next_turn(chat):
    wait = "until [ -e go ]; do sleep 0.02; done; echo built; exit 3"
    gate = Gate()
    chat.model.will(shell(wait, yield_time_ms=250), final("Started."), gate, final("Hi."), skip())
    await chat.send("Build")
    chat.post("Hello")
    await gate.reached()
    (chat.workspace / "go").touch()
    await chat.until(lambda: chat.rows("SELECT 1 FROM inbox WHERE source = 'background'"))
    gate.open()
    await chat.until(lambda: chat.model.count == 4)
    _, second, third = await chat.settle()
    assert not second.moments("step.finished")
    assert [item.source for item in third.inputs] == ["background"]
    assert "exit code 3" in chat.model.last.news and "built" in chat.model.last.news


async def test_an_idle_thread_is_unloaded_and_later_resumed_with_its_history(chat):
    chat.model.will(final("One."), final("Two."))
    await chat.send("Remember 42")
    chat.clock.elapse(IDLE_S)
    server = await chat.codex_supervisor.connected()

    async def is_unloaded():
        return not (await server.rpc.call("thread/loaded/list", {}))["data"]

    await eventually(is_unloaded)
    turn = await chat.send("Well?")
    assert chat.model.last.thread == chat.model.requests[0].thread
    assert ("Remember 42" in chat.model.last.text, turn.model_requests) == (True, 1)


async def test_the_longest_idle_thread_is_unloaded_when_too_many_are_loaded(chat, monkeypatch):
    monkeypatch.setattr("lastword.runtime.agents.codex.session.MAX_WARM", 2)
    chat.model.respond = lambda request: final("Done.")
    for name in ("Ann", "Bob", "Ann", "Cat"):
        await chat.user(name).send("Hello")
    ann, _, _, cat = (request.thread for request in chat.model.requests)
    assert {*(await chat.codex_supervisor.connected()).threads} == {ann, cat}
