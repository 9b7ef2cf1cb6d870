"""A person's memory on the real agents."""

import pytest

from lastword import Bot
from lastword.testing import final, prose, together, tokens
from tests.e2e.codex_cli import take_over
from tests.e2e.repos import repository
from tests.memory.helpers import given, remember, stored
from tests.public.traces import MARKER, assert_forgotten, forget

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("profile", ["coding", "assistant"])
async def test_it_outlasts_new_and_compact_and_keeps_the_prefix(chat, each_agent, profile):
    chat.configure(agent={"profile": profile})
    chat.model.will(remember(MARKER), final("Noted."))
    for text in ("Remember this", "One", "Two"):
        await chat.send(text)
    first, saved, one, two = chat.model.requests
    assert (given(one), given(two)) == ([MARKER], [])
    assert one.text.startswith(saved.text) and two.text.startswith(one.text)
    assert first.thread == two.thread and first.body["tools"] == two.body["tools"]

    chat.model.will(prose("<summary>A greeting.</summary>"))
    await chat.send("/compact")
    await chat.receives("ompacted")
    await chat.send("Three")
    assert MARKER in given(chat.model.last)
    await chat.send("/new")
    await chat.send("Four")
    assert given(chat.model.last) == [MARKER]
    await forget(chat, chat.owner)
    assert_forgotten(chat)


async def test_it_is_given_again_after_the_agent_compacts_by_itself(chat):
    chat.configure_codex(model_auto_compact_token_limit=50_000)
    chat.model.will(together(final("One."), tokens(60_000)), prose("A summary."))
    for text in ("/remember Tea", "One", "Two", "Three"):
        await chat.send(text)
    assert "A summary." in chat.model.last.text and given(chat.model.last) == ["Tea"]


async def test_a_thread_from_before_the_tool_gains_it_and_keeps_its_history(chat, each_agent):
    chat.use(without_memory := Bot())

    @without_memory.command
    def memory():
        """Show the free memory."""

    await chat.send("APPLES")
    await chat.stop()
    chat.use(Bot())
    chat.model.will(remember("Likes apples"), final("Noted."))
    await chat.send("Remember that")
    assert "APPLES" in chat.model.last.text and stored(chat) == ["Likes apples"]


async def test_the_copy_for_the_cli_lacks_the_memory(chat):
    repository(chat.workspace)
    for text in ("/remember PRIVATE", "APPLES", "/handoff"):
        await chat.send(text)
    chat.model.will(prose("At the desk."))
    await take_over(chat, chat.texts[-1], "Go on")
    assert "APPLES" in chat.model.last.text and "PRIVATE" not in chat.model.last.text
