"""Defines the tests that every `Agent` implementation must pass."""

from collections.abc import AsyncIterator
from dataclasses import replace
from uuid import uuid4

import pytest
import pytest_asyncio

from ...agents import (
    Abort,
    Agent,
    Close,
    Closed,
    Compact,
    Ended,
    Input,
    Limits,
    ListModels,
    Models,
    ReadLimits,
    Reply,
    Requested,
    Said,
    Steer,
    ToolCall,
)
from ..chat import Chat
from ..steps import final, hang, progress, prose, provider_error
from ..sync import Gate
from .driver import INSTRUCTIONS, TOOLS, TRANSCRIPT, AgentDriver
from .pipe import JsonPipeAgent


class AgentContract:
    """A reusable test suite for an agent.

    Subclass it as `Test…`, with a fixture `agent` that returns an agent whose model is
    `chat.model`. Each test runs twice: directly, and through a JSON pipe that duplicates reports.
    """

    @pytest_asyncio.fixture(loop_scope="function", params=["direct", "piped"])
    async def driver(
        self, request: pytest.FixtureRequest, agent: Agent, chat: Chat
    ) -> AsyncIterator[AgentDriver]:
        async with AgentDriver(
            JsonPipeAgent(agent) if request.param == "piped" else agent, chat
        ) as driver:
            yield driver

    async def test_it_carries_calls_and_results_until_a_release(
        self, driver: AgentDriver, chat: Chat
    ) -> None:
        chat.model.will(progress("Grüße 👋\n<b>"), final("Done."))
        run = await driver.start({1: "Is it \u2028 ready? 🙂"}, note="A note from the runtime.")
        call = await run.next(ToolCall)
        assert (call.namespace, call.name) == ("chat", "message")
        assert call.arguments == {"text": "Grüße 👋\n<b>", "final": False}
        assert run.seen == {1}, "Input must be reported as Seen before the response to it."
        for words in (INSTRUCTIONS, "A note from the runtime.", "Is it \u2028 ready? 🙂"):
            assert words in chat.model.last.text, "The model was not told this."
        assert "chat.message" in chat.model.last.tools
        run.reply(call, "It arrived.")
        await run.release()
        assert chat.model.last.results == ["It arrived."]
        assert len(run.all(Requested)) == chat.model.count == 2

    async def test_prose_and_a_failure_of_the_model_each_end_a_run(
        self, driver: AgentDriver, chat: Chat
    ) -> None:
        chat.model.will(prose("In plain words."), provider_error(400))
        run = await driver.start({1: "Hello"})
        assert (await run.next(Ended)).failure is None
        assert run.all(Said) == [Said("In plain words.", closing=True)]
        run = await driver.start({2: "Again"}, thread=run.thread)
        assert (await run.next(Ended)).failure, "The model failed, and Ended must say so."

    async def test_a_thread_keeps_its_history_and_takes_each_input_once(
        self, driver: AgentDriver, chat: Chat
    ) -> None:
        chat.model.will(final("One."), final("Two."), final("Three."))
        first = await driver.start({1: "The first input"})
        await first.release()
        second = await driver.start({1: "The first input", 2: "The second"}, thread=first.thread)
        await second.release()
        assert second.seen == {1, 2}
        assert chat.model.last.text.count("The first input") == 1, "A thread takes an id once."
        assert len(chat.model.last.results) == 1, "The result that released must be kept."

        lost = await driver.start({3: "The third"}, thread=str(uuid4()))
        await lost.release()
        assert TRANSCRIPT in chat.model.last.text, "A thread that is gone needs the transcript."
        assert "The first input" not in chat.model.last.text

    async def test_a_thread_keeps_its_history_when_its_setup_changes(
        self, driver: AgentDriver, chat: Chat
    ) -> None:
        chat.model.will(final("One."), final("Two."))
        first = await driver.start({1: "The first input"})
        await first.release()
        tools = replace(TOOLS, tools=(*TOOLS.tools, replace(TOOLS.tools[0], name="added")))
        second = await driver.start(
            {2: "The second"},
            thread=first.thread,
            outdated=True,
            instructions="Answer in German.",
            toolsets=(tools,),
        )
        await second.release()
        assert "chat.added" in chat.model.last.tools
        assert "Answer in German." in chat.model.last.text
        assert "The first input" in chat.model.last.text, "The history was dropped."

    async def test_an_abort_ends_its_own_run_and_no_other(
        self, driver: AgentDriver, chat: Chat
    ) -> None:
        gate = Gate()
        chat.model.will(gate, hang(), progress("Looking"), final("One."), final("Two."))
        hanging = await driver.start({1: "A slow one"})
        await gate.reached(chat.patience_s)
        calling = await driver.start({2: "Another"}, conversation="test:2")
        call = await calling.next(ToolCall)
        driver.handle.send(Abort(hanging.id))
        await hanging.next(Ended)
        calling.reply(call, "It arrived.")
        call = await calling.next(ToolCall)
        driver.handle.send(Abort(calling.id))  # while it waits for a reply
        driver.handle.send(Reply(calling.id, call.id, True, "Too late."))
        await calling.next(Ended)
        driver.handle.send(Abort(calling.id))
        driver.handle.send(Abort("no such run"))
        await (await driver.start({3: "Once more"}, thread=hanging.thread)).release()

    async def test_it_does_what_its_abilities_say(self, driver: AgentDriver, chat: Chat) -> None:
        abilities, gate = driver.handle.agent.abilities, Gate()
        chat.model.will(gate, progress("Looking"))
        run = await driver.start({1: "Hello"})
        await gate.reached(chat.patience_s)
        if abilities.steer:
            driver.handle.send(Steer(run.id, (Input(2, "And another thing"),)))
        gate.open()
        call = await run.next(ToolCall)
        assert run.seen == {1}, "That response was written before the steer."
        # An agent may take a moment to deliver steered input, so the model continues until it has.
        chat.model.respond = lambda _: progress("Still looking")
        for _ in range(20):
            run.reply(call, "It arrived.")
            call = await run.next(ToolCall)
            if not abilities.steer or "And another thing" in chat.model.last.text:
                break
        else:
            pytest.fail("The steer did not reach the model.")
        assert run.seen == ({1, 2} if abilities.steer else {1})
        run.reply(call, "Delivered.", releases=True)
        await run.next(Ended)

        chat.model.respond = lambda _: prose("A summary.")
        if abilities.compact:
            setup = replace(driver.setup, thread=run.thread)
            compaction = await driver.begin(Compact("compact", "test:1", setup))
            assert (await compaction.next(Ended)).failure is None
        if abilities.background:
            assert await (await driver.begin(Close("close", "test:1"))).next(Closed) == Closed(0)
        if abilities.models:
            assert (await (await driver.begin(ListModels("models"))).next(Models)).models
        if abilities.limits:
            await (await driver.begin(ReadLimits("limits"))).next(Limits)
