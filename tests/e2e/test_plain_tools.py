"""Tests tools without namespaces, for models that Codex does not list.

The servers of such models may ignore namespaces, so each tool is offered as a plain function.
"""

import re

import pytest

from lastword import Bot
from lastword.runtime.agents.codex import tools
from lastword.runtime.types.agent import Tool, Toolset
from lastword.testing import call, final, progress, tool
from tests.events.helpers import bare


async def test_every_kind_of_tool_is_a_plain_function_that_works(chat, tmp_path):
    bot = Bot()

    @bot.tool
    def look_up() -> str:
        """Looks it up."""
        return "FOUND"

    @bot.tool
    def view_image() -> str:
        """Has the name of one of Codex's."""
        return "OURS"

    chat.use(bot)
    chat.configure(codex={"tools": "plain"}, sources={"peers": bare(tmp_path)})
    steps = tool("look_up"), tool("view_image"), call(None, "peers_do", {}), progress("Soon")
    chat.model.will(*steps, final("Done."))
    turn = await chat.send("Go")

    request = chat.model.last
    assert (chat.texts, turn.model_requests) == (["Soon", "Done."], 5)
    assert request.results[:2] == ["FOUND", "OURS"] and "failed" not in request.results[2]
    assert "namespace" not in {offered["type"] for offered in request.body["tools"]}
    assert "`peers_`: Tools of the outside source" in request.tools["peers_do"]["description"]
    assert "chat.message" not in request.text
    ours = {"message", "schedule", "remember", "look_up", "chat_view_image"}
    codex_own = {name for name in request.tools.keys() - ours if not name.startswith("peers_")}
    assert ours < request.tools.keys() and codex_own <= tools.RESERVED_NAMES


@pytest.mark.slow
async def test_tool_names_in_the_history_are_converted_when_the_model_changes(chat):
    chat.configure(codex=None)
    chat.configure_codex(model="local")
    chat.model.respond = lambda request: final("Here.")
    await chat.send("One")
    await chat.restart()
    for command in ("Two", "/model gpt-5.5", "Three", "/model default", "Four"):
        await chat.send(command)
    one, two, three, four = chat.model.requests
    assert one.thread == two.thread
    for request, name, count in (
        (two, "message", 1),
        (three, "chat.message", 2),
        (four, "message", 3),
    ):
        calls = [item for item in request.items if item["type"] == "function_call"]
        calls = [item for item in calls if not item["call_id"].startswith("example")]
        names = [".".join(filter(None, [item.get("namespace"), item["name"]])) for item in calls]
        assert name in request.tools and names == [name] * count


async def test_a_code_mode_model_can_be_given_plain_tools(chat):
    chat.configure(codex={"tools": "plain"})
    chat.configure_codex(model=None)
    chat.model.will(final("Here."))
    assert (await chat.send("Hello")).outcome == "answered"
    assert {"message", "functions.message"} & chat.model.last.tools.keys()


@pytest.mark.parametrize(
    ("prefix", "name"), [("exec_", "command"), ("mcp_", "_x"), ("a" * 25, "b" * 60), ("a_", "b")]
)
def test_plain_names_are_unique_and_within_providers_limits(prefix, name):
    def toolset(namespace, prefix, *names):
        return Toolset(namespace, "", tuple(Tool(name, "", {}) for name in names), prefix)

    sources = [toolset(f"source_{n}", prefix, name, f"{name}2") for n in range(11)]
    names = tools.plain_names([toolset("chat", "", "message", "a_b"), *sources])
    assert len(names) == 24 and names["a_b"] == ("chat", "a_b")
    assert all(re.fullmatch(r"(?!mcp__)\w{1,64}", name) for name in names)
    assert "exec_command" not in names
