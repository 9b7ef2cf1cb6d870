"""Checks that the kit's contracts pass for real agents and channels, and fail for broken ones."""

import re

import pytest
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

from examples.helpdesk import Helpdesk, shop
from lastword import Bot, Settings
from lastword.bootstrap.agents import build_agents
from lastword.bootstrap.sandbox import Sandbox
from lastword.channels import ChannelAbilities, Sent, TextChannel
from lastword.channels.telegram.channel import TelegramChannel
from lastword.registry import Extensions
from lastword.runtime.prompting.templates import PromptTemplates
from lastword.testing import FakeAgent, final, progress, tool
from lastword.testing.contracts import AgentContract, ChannelContract
from lastword.testing.contracts.pipe import JsonPipeAgent


class TestFakeAgent(AgentContract):
    @pytest.fixture
    def agent(self, chat):
        return FakeAgent(chat.model)


class TestCodex(AgentContract):
    @pytest.fixture
    def agent(self, chat):
        return codex(chat)


class TestClaude(AgentContract):
    @pytest.fixture
    def agent(self, claude):
        return build(claude, "claude")


def codex(chat):
    return build(chat, "codex")


def build(chat, name):
    settings = Settings.model_validate(chat.settings)
    sandbox = Sandbox(settings, chat.home, chat.env)
    agents = build_agents(settings, Extensions(), chat.home, sandbox, PromptTemplates(), chat.clock)
    return agents[name]


async def test_a_bot_with_codex_across_the_pipe_does_each_thing_once(chat):
    bot, calls = Bot({"agent": {"name": "piped"}}), []
    bot.add_agent(JsonPipeAgent(codex(chat)))

    @bot.tool
    async def refund():
        """Refund the order."""
        calls.append("refund")

    chat.use(bot)
    chat.model.will(progress("Looking"), tool("refund"), final("Done."))
    turn = await chat.send("Refund it")
    assert (chat.texts, calls) == (["Looking", "Done."], ["refund"])
    assert (turn.model_requests, turn.input_tokens) == (3, 300)


class TestTelegram(ChannelContract):
    @pytest.fixture
    def channel(self, chat):
        self.chat = chat
        return TelegramChannel(Settings.model_validate(chat.settings).telegram)

    async def say(self, text):
        self.chat.post(text)

    async def say_as_stranger(self, text):
        self.chat.stranger().post(text)

    async def shown(self):
        return self.chat.texts

    def outage(self):
        return self.chat.telegram.outage()


class TestHelpdesk(ChannelContract):
    @pytest.fixture
    async def channel(self):
        app = shop({"ann's token": "ann"})
        channel = Helpdesk(app)
        async with Client(Server(app), headers={"Authorization": "ann's token"}) as self.client:
            yield channel

    async def say(self, text):
        await self.client.post("/chat", data=text, raise_for_status=True)

    async def say_as_stranger(self, text):
        await self.client.post("/chat", data=text, headers={"Authorization": "a guess"})

    async def shown(self):
        return await (await self.client.get("/chat")).json()


class LaggingChannel(TextChannel):
    """A channel whose server accepts a message some time before the person sees it."""

    name = "lagging"
    abilities = ChannelAbilities(dedup_s=60)

    def __init__(self):
        self.accepted = {}

    async def show(self, address, message, key):
        self.accepted.setdefault(key, message.text)
        return Sent(key)


class TestLaggingChannel(ChannelContract):
    test_a_stranger_is_not_heard = test_an_outage_is_a_result_and_passes = None

    @pytest.fixture
    def channel(self):
        self.instance, self.seen = LaggingChannel(), []
        return self.instance

    async def say(self, text):
        await self.instance.receive("room", text, person="ann")

    async def shown(self):
        """Return the visible messages, of which there is one more after each call."""
        seen, self.seen = self.seen, [*self.instance.accepted.values()][: len(self.seen) + 1]
        return seen


BROKEN = """
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from lastword.agents import Abort, Reply, Start, Steer
from lastword.channels import ChannelAbilities, Sent, TextChannel
from lastword.testing import FakeAgent
from lastword.testing.contracts import AgentContract, ChannelContract


def agent_that(change):
    class Broken(FakeAgent):
        async def run(self, orders, reports):
            await super().run((change(order) async for order in orders), reports)

    class Contract(AgentContract):
        @pytest.fixture
        def agent(self, chat):
            chat.patience_s = 1
            return Broken(chat.model)

    return Contract


def on(kind, change):
    return agent_that(lambda order: change(order) if isinstance(order, kind) else order)


TestGoesOnAfterRelease = on(Reply, lambda order: replace(order, releases=False))
TestIgnoresAbort = on(Abort, lambda order: Abort("another"))
TestDropsSteer = on(Steer, lambda order: replace(order, inputs=()))
TestForgets = on(Start, lambda order: replace(order, setup=replace(order.setup, thread=None)))


class WorkingChannel(TextChannel):
    name = "working"
    down = False

    def __init__(self):
        self.texts = []

    async def show(self, address, message, key):
        if not self.down:
            self.texts.append(message.text)
        return Sent()


def channel_with(**changes):
    class Contract(ChannelContract):
        @pytest.fixture
        def channel(self):
            self.instance = type("Broken", (WorkingChannel,), changes)()
            return self.instance

        async def say(self, text):
            await self.instance.receive("room", text, person="ann")

        async def say_as_stranger(self, text):
            await self.instance.receive("room", text, person="eve")

        async def shown(self):
            return [*self.instance.texts]

        @asynccontextmanager
        async def outage(self):
            self.instance.down = True
            yield
            self.instance.down = False

    return Contract


TestLetsAnyoneIn = TestHidesAnOutage = channel_with()
TestNeverMarks = channel_with(
    send=lambda *a, repeat, key: WorkingChannel.send(*a, repeat=False, key=key)
)
TestShuffles = channel_with(max_chars=4000, split=lambda *a: WorkingChannel.split(*a)[::-1])
TestClaimsDeduplication = channel_with(abilities=ChannelAbilities(dedup_s=60))
"""
BREACHES = {
    "TestGoesOnAfterRelease::test_it_carries_calls_and_results_until_a_release[direct]": "no step",
    "TestIgnoresAbort::test_an_abort_ends_its_own_run_and_no_other[piped]": "for the event Ended",
    "TestDropsSteer::test_it_does_what_its_abilities_say[direct]": "did not reach the model",
    "TestForgets::test_a_thread_keeps_its_history_when_its_setup_changes[direct]": "was dropped",
    "TestLetsAnyoneIn::test_a_stranger_is_not_heard": "A stranger reached the model",
    "TestHidesAnOutage::test_an_outage_is_a_result_and_passes": "gives Retry or Unknown",
    "TestNeverMarks::test_a_repeat_is_marked_on_every_part": "No repeat mark",
    "TestShuffles::test_a_long_answer_arrives_whole_and_in_order": "'word0'",
    "TestClaimsDeduplication::test_it_does_what_its_abilities_say": "a key shows only once",
}


@pytest.mark.slow
def test_each_breach_fails_its_contract_in_a_bare_project(bare_pytest):
    chosen = [f"test_broken.py::{name}" for name in BREACHES]
    output = bare_pytest({"test_broken": BROKEN}, *chosen, COLUMNS="400").stdout
    failures = dict(re.findall(r"^FAILED test_broken.py::(\S+) - (.*)", output, re.MULTILINE))
    assert failures.keys() == BREACHES.keys(), output
    for name, words in BREACHES.items():
        assert words in failures[name], output
