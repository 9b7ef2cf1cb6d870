"""Tests the examples and the required `final` that a model gets if Codex does not list it."""

import pytest

from lastword.testing import final, message, prose

EXAMPLE = "ripe banana"
pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def default_tool_form(chat):
    chat.configure(codex=None)


def mentions(request):
    """Count the example's question and answer in a request."""
    return request.raw.decode().count(EXAMPLE)


@pytest.mark.parametrize("profile", ["assistant", "coding"])
async def test_an_unlisted_model_gets_examples_and_may_still_omit_final(chat, profile):
    chat.configure(agent={"profile": profile})
    chat.model.will(message("One."), final("Two."))
    turn = await chat.send("First")
    await chat.restart()
    await chat.send("Second")

    first, second = chat.model.requests
    assert (turn.released_by, chat.texts) == ("omitted_final", ["One.", "Two."])
    assert first.tools["message"]["parameters"]["required"] == ["final"]
    assert "required" not in first.tools["schedule"]["parameters"]
    assert mentions(first) == mentions(second) == 2
    assert first.thread == second.thread and second.items[: len(first.items)] == first.items


@pytest.mark.parametrize(
    "settings", [{"codex": {"tools": "plain"}}, {"agent": {"delivery": "automatic"}}]
)
async def test_plain_tools_and_automatic_delivery_have_no_examples(chat, settings):
    chat.configure(**settings)
    chat.model.will(prose("Here.") if "agent" in settings else final("Here."))
    await chat.send("Hello")
    assert not mentions(chat.model.last)
    assert "required" not in chat.model.last.tools["message"]["parameters"]


async def test_examples_reach_neither_a_listed_model_nor_a_handoff(chat):
    chat.model.respond = lambda request: final("Here.")
    await chat.send("My own words")
    await chat.send("/handoff")
    copy = chat.texts[-1].split("resume ")[1].split()[0]
    [file] = chat.codex_home.glob(f"sessions/*/*/*/*{copy}*")
    assert "My own words" in file.read_text() and "xample" not in file.read_text()

    await chat.send("/model gpt-5.5")
    await chat.send("Again")
    assert "My own words" in chat.model.last.text and not mentions(chat.model.last)


@pytest.mark.parametrize("restart", [False, True])
async def test_examples_are_whole_again_after_a_compaction(chat, restart):
    chat.model.will(final("One."), prose("THE SUMMARY"), final("Two."), final("Three."))
    await chat.send("First")
    await chat.send("/compact")
    await chat.settle()
    if restart:
        await chat.restart()
    await chat.send("Second")
    await chat.send("Third")
    *_, second, third = chat.model.requests
    assert mentions(second) == 2 and "THE SUMMARY" in second.text
    assert second.thread == third.thread


async def test_a_lost_threads_transcript_has_no_examples(chat):
    chat.model.respond = lambda request: final("Here.")
    await chat.send("My own words")
    await chat.stop()
    for file in chat.codex_home.glob("sessions/*/*/*/*"):
        file.unlink()
    await chat.send("Again")
    assert "My own words" in chat.model.last.text and mentions(chat.model.last) == 2
