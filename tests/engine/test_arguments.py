"""The message tool's arguments, which Codex passes on unchecked."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastword.runtime import message_tool
from lastword.runtime.config import DeliveryMode
from lastword.runtime.message_tool import BadCall, MessageCall, Skip
from lastword.runtime.prompting.templates import PromptTemplates
from lastword.runtime.types.messages import Edit, React, Send
from lastword.runtime.utils import limits
from tests.engine.helpers import HERE, OTHER_CHAT, OTHER_TOPIC

WORDING = PromptTemplates()


def parse(arguments, mode=DeliveryMode.MESSAGE_TOOL_ONLY):
    """Return the parsed call, or the error sentence that the model would get."""
    allowed = {each: each for each in (HERE, OTHER_CHAT, OTHER_TOPIC)}
    try:
        return message_tool.parse(
            arguments, mode, HERE, allowed.get, "telegram:CHAT or telegram:CHAT/TOPIC"
        )
    except BadCall as bad:
        return bad.invalid(WORDING).why


@pytest.mark.parametrize("final", [True, False, None])
def test_final_is_kept_apart_from_the_message_and_null_counts_as_omitted(final):
    request = parse({"text": "Hi", "final": final})
    assert request == MessageCall(HERE, Send("Hi"), final)
    assert not hasattr(request.outbound, "final")


def test_automatic_mode_ignores_final_and_never_names_it():
    assert parse({"text": "Hi", "final": "yes"}, DeliveryMode.AUTOMATIC) == MessageCall(
        HERE, Send("Hi")
    )
    assert "final" not in parse({"txt": "Hi"}, DeliveryMode.AUTOMATIC)


@pytest.mark.parametrize(
    ("arguments", "request_"),
    [
        ({"text": "Hi", "target": " telegram:1001 "}, MessageCall(HERE, Send("Hi"))),
        ({"text": "Hi", "target": "telegram:1001/7"}, MessageCall(OTHER_TOPIC, Send("Hi"))),
        ({"text": "Hi", "reply_to": 5}, MessageCall(HERE, Send("Hi", reply_to="5"))),
        ({"files": ["a.png"]}, MessageCall(HERE, Send("", ("a.png",)))),
        ({"text": "Hi", "target": "", "files": [], "emoji": None}, MessageCall(HERE, Send("Hi"))),
        ({"action": "edit", "message_id": "5", "text": "New"}, MessageCall(HERE, Edit("5", "New"))),
        ({"action": "react", "message_id": 5, "emoji": "👍"}, MessageCall(HERE, React("5", "👍"))),
        ({"action": "skip", "text": "Nothing to say", "final": True}, Skip()),
    ],
)
def test_valid_arguments_are_parsed(arguments, request_):
    assert parse(arguments) == request_


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        (["Hi"], "must be a JSON object"),
        ({}, "needs `text`"),
        ({"text": " \n"}, "needs `text`"),
        ({"text": 5}, "`text` must be a string"),
        ({"text": "x" * (limits.SEND_CHARS + 1)}, "Write it to a file"),
        ({"txt": "Hi"}, "no argument `txt`. The arguments are: action, text, final,"),
        ({"text": "Hi", "final": "false"}, "`final` must be true or false"),
        ({"text": "Hi", "final": 0}, "`final` must be true or false"),
        ({"action": "delete"}, "`action` must be send, react, edit or skip"),
        ({"action": "edit", "text": "New"}, "needs `message_id`"),
        ({"action": "react", "message_id": True, "emoji": "👍"}, "`message_id` must be"),
        ({"action": "react", "message_id": 5}, "needs `emoji`"),
        ({"files": "a.png"}, "`files` must be a list of paths"),
        ({"files": ["a"] * (limits.SEND_FILES + 1)}, "at most 10 files"),
        ({"text": "Hi", "target": "Bob"}, "`target` must be telegram:CHAT"),
        ({"text": "Hi", "target": "telegram:666"}, "not an allowed chat"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_get_a_sentence_that_explains_the_error(arguments, sentence):
    assert sentence in parse(arguments)


scalars = st.sampled_from([None, True, 0, 1.5, "", " ", "5", "edit", "react", "telegram:1002"])
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(st.just("a"), scalars)
names = st.sampled_from(
    ["action", "text", "final", "target", "files", "reply_to", "message_id", "emoji"]
)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(values | st.dictionaries(names, values), st.sampled_from(DeliveryMode))
def test_any_json_is_parsed_or_refused_with_a_whole_sentence(arguments, mode):
    result = parse(arguments, mode)
    assert isinstance(result, MessageCall | Skip) or (result.endswith(".") and "{" not in result)
