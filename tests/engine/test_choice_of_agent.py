"""/agent, on two fake agents."""

import subprocess
import sys

import pytest

from lastword import Bot
from lastword.inspect.summary import verdict
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.store.reports.history import History
from lastword.testing import FakeAgent, final, provider_error


class Other(FakeAgent):
    name = "other"


async def test_the_chosen_agent_holds_for_one_chat_and_survives_new_and_a_restart(chat):
    bot = Bot()
    bot.add_agent(Other(chat.model))
    chat.use(bot)
    chat.use_fake_agent()
    chat.model.respond = lambda _: final("Hi.")
    await chat.send("/agent nobody")
    assert "no agent nobody" in chat.texts[-1]
    await chat.press("Other")
    await chat.send("/new")
    await chat.restart()
    assert (await chat.send("Hello")).agent == "other"
    assert (await chat.user("Bob").send("Hello")).agent == "fake"


async def test_a_notice_that_offers_the_other_agent_is_a_last_word(chat):
    bot = Bot()
    bot.add_agent(Other(chat.model))
    chat.use(bot)
    chat.use_fake_agent()
    chat.model.will(provider_error("usage_limit_reached"))
    await chat.send("Hello")
    await chat.flush()
    assert "Try with Other" in chat.messages[-1].buttons
    history = History(chat.home.database)
    assert "usage limit" in history.turns()[0].last_word
    assert "The chat got a notice" in verdict(history.turn_detail(1))
    assert not audit(chat.home.database, chat.clock.now()).findings


async def test_the_other_agent_is_also_offered_when_the_account_has_no_credit(chat):
    bot = Bot()
    bot.add_agent(Other(chat.model))
    chat.use(bot)
    chat.model.will(provider_error(400, "Your credit balance is too low."))
    await chat.send("Hello")
    assert "Try with Other" in chat.messages[-1].buttons


async def test_only_a_failed_turn_of_this_conversation_is_tried_again(chat):
    chat.use_fake_agent()
    chat.model.will(provider_error("usage_limit_reached"), final("Hi."))
    failed, answered = await chat.user("Bob").send("Private"), await chat.send("Hello")
    for turn in (failed.id, answered.id, 10**30):
        await chat.send(f"/agent fake {turn}")
    assert len(await chat.settle()) == 2


@pytest.mark.slow
def test_a_bot_without_claude_code_imports_only_its_descriptor():
    script = "import sys, lastword.app, lastword.cli.doctor, lastword.testing.chat as _; "
    script += "print([name for name in sys.modules if 'agents.claude.' in name])"
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output == "['lastword.runtime.agents.claude.descriptor']\n"
