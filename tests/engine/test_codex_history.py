"""Checks how input is recognized in a thread whose last message has lost its client id."""

import json

import pytest

from lastword.runtime.agents.codex import history
from lastword.runtime.types.agent import Input


def message(role, *texts):
    content = [*({"text": text} for text in texts), {"image_url": "data:"}]
    return {"type": "response_item", "payload": {"role": role, "content": content}}


ID = {"type": "event_msg", "payload": {"item": {"client_id": "1.abc"}}}
CALL = {"type": "response_item", "payload": {"type": "function_call"}}


@pytest.mark.parametrize(
    ("records", "texts"),
    [
        ([message("user", "a"), ID], []),
        ([message("user", "a"), ID, message("user", "b", "c")], ["b", "c"]),
        ([message("user", "a"), message("developer", "b"), message("user", "c")], ["a", "c"]),
        ([message("user", "a"), CALL], []),
        ([message("user", "a"), message("assistant", "b")], []),
        ([message("user", "a"), {"type": "compacted"}], []),
    ],
)
def test_only_unanswered_messages_without_an_id_count(tmp_path, records, texts):
    file = tmp_path / "thread.jsonl"
    file.write_text("".join(f"{json.dumps(record)}\n" for record in records) + '{"half')
    assert history.texts_without_id(file) == texts


def test_a_stored_text_stands_for_one_input_only():
    inputs = [Input(1, "Other"), Input(2, "Failed"), Input(3, "Failed")]
    found = history.inputs_with_texts(inputs, ["Failed\n<lastword>A note</lastword>"])
    assert found == {2: history.fingerprint(inputs[1])}
