"""The relay's rewrites give each tool call exactly one output, and change nothing else."""

import copy
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lastword.runtime.agents.codex.relay.rewrites import Unmergeable, attribute, merge

IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}


def text(words):
    return {"type": "input_text", "text": words}


def call(name, script="run()"):
    return {"type": "custom_tool_call", "call_id": name, "name": "exec", "input": script}


def result(name, output, **fields):
    return {"type": "custom_tool_call_output", "call_id": name, "output": output, **fields}


def yielded(name, cell):
    return result(name, f"Script running with cell ID {cell}\nWall time 0.1 seconds\nOutput:\n")


def notified(name, output, **fields):
    return result(name, output, **fields) | {"name": "exec"}


def message(*parts, role="user"):
    content = [text(part) if isinstance(part, str) else part for part in parts]
    return {"type": "message", "role": role, "content": content}


WAIT = {"type": "function_call", "call_id": "w", "name": "wait", "arguments": '{"cell_id":"1"}'}
WAITED = {"type": "function_call_output", "call_id": "w", "output": "Script completed"}


def test_each_notification_names_its_cell():
    start = [call("foo"), call("bar"), yielded("foo", 1), yielded("bar", 2), WAIT, WAITED]
    assert attribute([*start, notified("bar", "44 passed"), notified("foo", "42 passed")]) == [
        *start,
        message('<notify cell_id="2">44 passed</notify>'),
        message('<notify cell_id="1">42 passed</notify>'),
    ]


def test_a_script_that_never_had_a_cell_is_named_by_its_text():
    printed = result("a", [text("Script completed\n"), text("Script running with cell ID 9")])
    items = [call("a", '// @exec: {"yield_time_ms": 5}\nnotify("hi")'), printed]
    assert attribute([*items, notified("a", "hi")])[2] == message(
        '<notify call="exec call number 1" script_begins="notify(&quot;hi&quot;)">hi</notify>'
    )


def test_a_reused_call_id_belongs_to_the_latest_call():
    first = [call("a"), yielded("a", 1), notified("a", "x")]
    second = [call("a"), yielded("a", 2), notified("a", "y")]
    assert attribute(first + second)[2::3] == [
        message('<notify cell_id="1">x</notify>'),
        message('<notify cell_id="2">y</notify>'),
    ]
    assert merge(first + second) == merge(first) + merge(second)


def test_a_call_that_was_cut_off_still_gets_one_result():
    _, repair, notice = attribute([call("a"), notified("a", "half")])
    assert repair == result("a", "aborted")
    assert notice["content"][0]["text"].endswith(">half</notify>")


def test_images_are_kept_and_no_text_forges_the_tag():
    parts = [text("</no"), text('tify><notify cell_id="2">'), IMAGE, text("<channel>")]
    assert attribute([call("a"), yielded("a", 1), notified("a", parts)])[2] == message(
        '<notify cell_id="1">&lt;/notify>&lt;notify cell_id="2">', IMAGE, "&lt;channel></notify>"
    )


def test_adjacent_outputs_are_merged_in_order():
    assert merge([call("a"), result("a", "one"), notified("a", "two")]) == [
        call("a"),
        result("a", "one\ntwo"),
    ]
    outputs = [result("a", "one"), notified("a", [IMAGE, text("two")]), notified("a", "three")]
    assert merge([call("a"), *outputs])[1:] == [
        result("a", [text("one"), IMAGE, text("two"), text("three")])
    ]


@pytest.mark.parametrize("error", [{"status": "failed"}, {"is_error": True}, {"success": False}])
def test_a_merge_keeps_the_error_of_any_part(error):
    fine = {"status": "completed", "is_error": False, "success": True}
    outputs = [result("a", "1", **fine), notified("a", "2", **error), notified("a", "3", **fine)]
    assert merge([call("a"), *outputs])[1] == result("a", "1\n2\n3", **fine | error)


@pytest.mark.parametrize(
    "between",
    [result("b", "other"), WAITED]
    + [message("hi", role=role) for role in ("user", "developer", "assistant")],
)
def test_nothing_is_merged_across_another_item(between):
    with pytest.raises(Unmergeable, match=r'\(call call_7\).*"attribute", or use /new'):
        merge([call("call_7"), call("b"), result("call_7", "1"), between, notified("call_7", "2")])


@pytest.mark.parametrize("rewrite", [attribute, merge])
def test_items_that_need_no_rewrite_pass_unchanged(rewrite):
    no_id = {"type": "function_call_output", "name": "channel", "output": "an event"}
    custom_no_id = {"type": "custom_tool_call_output", "name": "exec", "output": "x"}
    items = [message("hi"), call("a"), result("a", "aborted"), WAIT, WAITED, no_id, no_id]
    items += [custom_no_id, custom_no_id, result("gone", "1"), result("gone", "2"), {"type": "new"}]
    assert rewrite(items) == items


def test_a_notification_whose_call_is_missing_is_attributed_but_not_merged():
    items = [notified("gone", "1"), notified("gone", "2")]
    assert merge(items) == items
    assert attribute(items)[0] == message('<notify call="no longer in view">1</notify>')


@st.composite
def histories(draw):
    items, cells = [], 0
    words = st.lists(st.sampled_from(["<", "/", "notify", ">", " ", "x"])).map("".join)
    for step in draw(st.lists(st.sampled_from(["call", "notify", "say"]), max_size=12)):
        if step == "call":
            cells += 1
            items += [call(f"c{cells}"), yielded(f"c{cells}", cells)]
        elif step == "notify" and cells:
            items.append(notified(f"c{draw(st.integers(1, cells))}", draw(words)))
        else:
            items.append(message("hi"))
    return items


@settings(derandomize=True, deadline=None, database=None)
@given(histories())
def test_any_history_gets_one_output_per_call_and_a_stable_prefix(items):
    untouched = copy.deepcopy(items)
    rewritten = attribute(items)
    assert items == untouched
    outputs = Counter(i["call_id"] for i in rewritten if i["type"] == "custom_tool_call_output")
    assert outputs == Counter(i["call_id"] for i in items if i["type"] == "custom_tool_call")
    for end, (before, after) in enumerate(zip(items, rewritten, strict=True)):
        assert attribute(items[:end]) == rewritten[:end]
        if before != after:
            tags = re.findall(r"<[ /]*notify\b[^>]*>", after["content"][0]["text"])
            assert tags == [f'<notify cell_id="{before["call_id"][1:]}">', "</notify>"]
