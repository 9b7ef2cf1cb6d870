"""A bot can add its own agent, and survives that agent's mistakes."""

import re

import pytest

from lastword import LastwordError, agents
from lastword.agents import (
    Agent,
    Closed,
    Ended,
    Failure,
    Ready,
    Said,
    Seen,
    SimpleAgent,
    Start,
    ToolCall,
    Usage,
    WorkStep,
)
from lastword.runtime.types.agent import BackgroundUsage
from lastword.testing import Gate
from tests.api.helpers import tracebacks
from tests.doc_examples import DOCS


def test_the_docs_show_every_exported_name():
    pages = ("guides/custom-agent.md", "reference/api.md")
    text = "".join((DOCS / page).read_text("utf-8") for page in pages)
    code = " ".join(re.findall(r"`([^`]+)`", text.replace("```", "`")))
    assert set(agents.__all__) - set(re.findall(r"\w+", code)) == set()


class Parrot(SimpleAgent):
    name = "parrot"
    prompt = "You are a parrot."
    word = "Squawk"

    def __init__(self):
        self.gate = Gate()

    def configure(self, section):
        if section.keys() - {"word"}:
            raise LastwordError("agents.parrot has only `word`.")
        self.word = section.get("word", self.word)

    async def work(self, start, line):
        self.setup, text = start.setup, start.inputs[-1].text
        line.tell(Seen(tuple(item.id for item in start.inputs)))
        if "raise" in text:
            raise KeyError("private")
        if "hang" in text:
            await self.gate.pass_through()
        await line.call(ToolCall("1", "chat", "message", {"text": self.word, "final": True}))


@pytest.fixture
def parrot(chat, bot):
    bot.add_agent(parrot := Parrot())
    chat.configure(agent={"name": "parrot"})
    return parrot


async def test_a_custom_agent_has_its_own_prompt_and_settings(chat, parrot):
    chat.configure(agent={"instructions": "Be brief."}, agents={"parrot": {"wort": "Hallo"}})
    with pytest.raises(LastwordError, match="has only `word`"):
        await chat.start()
    chat.configure(agents={"parrot": {"wort": None, "word": "Hello"}})
    await chat.send("Hi")
    assert chat.texts == ["Hello"]
    instructions = parrot.setup.instructions
    assert (
        "You are a parrot." in instructions
        and instructions.endswith("Be brief.")
        and "Codex" not in instructions
    )


async def test_an_agent_gets_no_order_that_its_abilities_lack(chat, parrot):
    asked = chat.post("hang")
    await parrot.gate.reached()
    later = chat.post("No steer")
    for command in ("/model", "/usage", "/compact", "/status"):
        await chat.send(command)
    parrot.gate.open()
    assert (await chat.turn_of(asked)).id != (await chat.turn_of(later)).id
    await chat.send("/stop")
    await chat.send("/new")
    assert len(chat.texts) == 8 and "did not answer" not in str(chat.texts)


async def test_work_that_raises_or_hangs_gets_a_notice(chat, parrot, caplog):
    chat.configure(agent={"stall_timeout_s": 100})
    assert (await chat.send("raise")).outcome == "failed"
    assert "Parrot raised KeyError" in chat.texts[0] and "private" not in chat.texts[0]
    assert "in work" in tracebacks(caplog)
    asked = chat.post("hang")
    await parrot.gate.reached()
    chat.clock.elapse(100)
    assert (await chat.turn_of(asked)).outcome == "failed"
    assert "stopped responding" in chat.texts[1]
    await chat.restart()
    assert (await chat.send("Hi")).outcome == "answered"


class Careless(SimpleAgent):
    """Its first run reports `event`, or returns it if it is an ending. Later runs answer."""

    name = "careless"

    def __init__(self, event):
        self.event = event
        self.was_aborted = False

    async def work(self, start, line):
        event, self.event = self.event, None
        line.tell(Seen([item.id for item in start.inputs]))  # a list will do for a tuple
        if isinstance(event, Ended):
            return event
        if event:
            line.tell(event)
            try:
                await Gate().pass_through()
            finally:
                self.was_aborted = line.aborted
        line.tell(Said("A lone surrogate is still text: \ud83d", closing=False))
        await line.call(ToolCall("1", "chat", "message", {"text": "Hello", "final": True}))
        return None


@pytest.mark.parametrize(
    ("event", "mistake"),
    [
        (Ended("private"), "Ended.failure is of type str"),
        (Ended(Failure("private", "No quota")), "Ended.failure.kind is of type str"),
        (Seen(7), "Seen.inputs is of type int"),
        (Seen(("private",)), "Seen.inputs.0 is of type str"),
        (Said(None, closing=True), "Said.text is of type NoneType"),
        (Usage(None, 0, 0), "Usage.input_tokens is of type NoneType"),
        (WorkStep("1", "command", ["private"]), "WorkStep.text is of type list"),
        (Closed(0), "a run ends in Ended or Died, and not in Closed"),
    ],
)
async def test_an_invalid_report_ends_its_turn_in_a_notice(chat, bot, caplog, event, mistake):
    bot.add_agent(agent := Careless(event))
    chat.configure(agent={"name": "careless"})
    assert (await chat.send("Hi")).outcome == "failed"
    assert "Careless gave an invalid report" in chat.texts[0]
    assert mistake in caplog.text and "private" not in caplog.text + chat.texts[0]
    assert (await chat.send("Again")).outcome == "answered"
    assert agent.was_aborted or isinstance(event, Ended)


async def test_a_failure_may_give_its_kind_as_a_string(chat, bot):
    bot.add_agent(Careless(Ended(Failure("usage_limit", "No quota"))))
    chat.configure(agent={"name": "careless"})
    await chat.send("Hi")
    assert "reached its usage limit" in chat.texts[0]


class Brittle(Agent):
    name = "brittle"

    async def run(self, orders, reports):
        reports.send(Ready())
        async for order in orders:
            if isinstance(order, Start):
                await self.take(order, reports)


async def raises(start, reports):
    raise KeyError("private")


async def hangs(start, reports):
    await Gate().pass_through()


async def reports_a_string(start, reports):
    reports.send("Hello", start.id)


async def reports_a_bad_address(start, reports):
    reports.send(BackgroundUsage("no address", Usage(1, 0, 1)))


@pytest.mark.parametrize("fault", [raises, hangs, reports_a_string, reports_a_bad_address])
async def test_an_agent_that_breaks_at_every_run_leaves_the_bot_up(chat, bot, caplog, fault):
    bot.add_agent(agent := Brittle())
    agent.take = fault
    chat.configure(agent={"name": "brittle", "stall_timeout_s": 100})
    for number in (1, 2):
        await chat.restart(crash=True)
        asked = chat.post("Hi")
        if fault is hangs:
            await chat.until(lambda: len(chat.turns) == number)  # noqa: B023
            chat.clock.elapse(100)
        assert (await chat.turn_of(asked)).outcome == "failed"
        await chat.flush()
    assert len(chat.texts) == 2 and "private" not in str(chat.texts)
    trace = {
        raises: "in raises",
        reports_a_string: "An agent reports events",
        reports_a_bad_address: "'no address'",
    }
    assert fault is hangs or trace[fault] in tracebacks(caplog)


async def test_a_default_agent_that_is_unusable_or_unknown_keeps_the_bot_from_starting(chat, bot):
    class Unfit(Agent):
        name = "unfit"

        async def run(self, orders, reports):
            raise LastwordError("Log in first.")

    bot.add_agent(Unfit())
    for name, words in [("unfit", "Log in first"), ("unfti", "Choose codex or unfit")]:
        chat.configure(agent={"name": name})
        with pytest.raises(LastwordError, match=words):
            await chat.start()
