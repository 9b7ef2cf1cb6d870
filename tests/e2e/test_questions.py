"""Tests questions that Codex or its MCP servers ask the person in the chat."""

import sys
from pathlib import Path

from lastword.testing import call, final, together
from tests.e2e.helpers import question


async def test_a_question_takes_a_press_or_a_typed_answer(chat):
    chat.model.will(question(), final("Postgres it is."), question(), final("Files it is."))
    asked = chat.post("Add a store")
    assert "Use SQLite" in (await chat.receives("Which store?")).text
    await chat.press("Postgres")
    await chat.turn_of(asked)
    assert "Postgres" in chat.model.last.results[-1]

    chat.post("And another")
    await chat.receives("Which store?")
    turn = await chat.send("Plain files")
    assert "Plain files" in chat.model.last.results[-1]
    assert chat.model.last.text.count("Plain files") == 1
    assert (len(turn.inputs), turn.outcome) == (2, "answered")


async def test_the_answer_to_an_async_question_comes_as_new_input(chat):
    chat.configure_codex(model=None)
    asked = {"questions": [{"title": "Which store?", "options": ["SQLite", "Postgres"]}]}
    chat.model.will(
        together(call(None, "request_user_input_async", asked)),
        final("Started with SQLite."),
        final("Switched."),
    )
    await chat.send("Add a store")
    assert chat.texts == ["Which store?", "Started with SQLite."]
    await chat.press("Postgres")
    await chat.receives("Switched.")
    assert all(text in chat.model.last.news for text in ("Which store?", "Postgres"))


async def test_an_mcp_tool_is_approved_and_its_form_is_filled_in(chat):
    shop = {"command": sys.executable, "args": [Path(__file__).with_name("form_server.py")]}
    chat.configure_codex(mcp_servers={"shop": shop | {"required": True}})
    chat.model.will(call("mcp__shop", "order", {}), final("Ordered."))
    asked = chat.post("Order some")
    await chat.receives("The MCP server shop asks")
    await chat.press("Allow")
    assert "Your *order*" in (await chat.receives("How many")).text
    chat.post("a few")
    await chat.receives("must be a number")
    chat.post("3")
    await chat.press("large")
    await chat.turn_of(asked)
    assert '{"count": 3, "size": "large"}' in chat.model.last.results[-1].replace("\\", "")


async def test_an_edit_of_an_earlier_message_answers_no_question(chat):
    chat.model.will(question(), final("SQLite it is."))
    asked = chat.post("Add a stoer")
    await chat.until(lambda: chat.rows("SELECT id FROM deliveries WHERE state = 'confirmed'"))
    chat.owner.edit(asked, "Add a store")
    await chat.receives("waiting for your answer")
    await chat.press("SQLite")
    await chat.settle()
    assert "SQLite" in chat.model.last.results[0]


async def test_more_options_than_fit_as_buttons_are_numbered(chat):
    options = [{"label": f"Store {number}", "description": ""} for number in range(1, 26)]
    chat.model.will(question(options=options), final("Done."))
    asked = chat.post("Add a store")
    assert not (await chat.receives("25. Store 25")).buttons
    chat.post("25")
    await chat.turn_of(asked)
    assert "Store 25" in chat.model.last.results[-1]
