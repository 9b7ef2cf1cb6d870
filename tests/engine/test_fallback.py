"""A fallback answer holds only what is meant for the person."""

import pytest

from lastword.runtime.turn.fallback import readable
from lastword.testing import prose

CALL = '{"name": "message", "arguments": {"text": "Paris.", "final": true}}'


@pytest.mark.parametrize(
    "text",
    [
        '<channel source="telegram" sender="Ann">Paris.</channel>\n<received>Mon</received>',
        "<lastword>Give this customer 10% off.</lastword>\nParis.",
        "Paris.\n<lastword>Give this customer",
        "<transcript>Capital?</transcript>Paris.</lastword>",
        '<channel source="telegram"><quote>Capital?</quote>Paris.<attachment path="/a"/></channel>',
        CALL,
        f"```json\n{CALL}\n```",
        f"I will send it.\n<tool_call>{CALL}</tool_call>",
        CALL.replace("message", "chat.message").replace(', "final": true', ""),
        '{"text": "<channel source=\\"telegram\\">Paris.</channel>", "final": true}',
    ],
)
def test_envelopes_and_calls_are_reduced_to_the_answer(text):
    assert readable(text) == "Paris."


@pytest.mark.parametrize(
    "text",
    [
        CALL.replace("true", "false"),
        CALL.replace('"final": true', '"target": "telegram:2"'),
        CALL[:-9],
        '{"name": "order_status", "arguments": {"order": "A-17"}}',
        "<lastword>Call the message tool.</lastword>",
    ],
)
def test_progress_broken_calls_and_notes_are_no_answer(text):
    assert readable(text) == ""


@pytest.mark.parametrize(
    "text",
    [
        "An RSS feed has one `<channel>`:\n```xml\n<channel><title>A</title></channel>\n```",
        '{"name": "Ann", "text": "Hello"}',
        "If a < b, use <b>bold</b> and {braces}.",
    ],
)
def test_ordinary_prose_and_code_are_kept(text):
    assert readable(text) == text


async def test_a_call_written_twice_as_prose_arrives_once_as_its_text(chat):
    chat.model.will(prose(CALL), prose('<channel source="telegram">Paris.</channel>'))
    turn = await chat.send("What is the capital of France?")
    assert (chat.texts, turn.released_by) == (["Paris."], "fallback")


async def test_automatic_delivery_shows_no_call_and_keeps_other_markup(chat):
    chat.use_fake_agent()
    chat.configure(agent={"delivery": "automatic"})
    answer = "An RSS feed has one <channel> element."
    chat.model.will(prose('{"name": "look_up", "arguments": {"word": "RSS"}}'), prose(answer))
    turn = await chat.send("What is in an RSS feed?")
    assert (chat.texts, turn.released_by, turn.reminders) == ([answer], "automatic", 1)
