"""Rewrites the items of a model request so that each tool call has exactly one output.

A script's `notify()` adds outputs under the call id of its `exec`. These functions are pure, and
the rewrite of an item depends on no later request, so the history's prefix stays cacheable.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from ....prompting.envelope import element, escape_envelope

Item = dict[str, Any]

CALL = "custom_tool_call"
OUTPUT = "custom_tool_call_output"

_CELL = re.compile(r"Script running with cell ID (\S+)")
_PRAGMA = re.compile(r"\A\s*// @exec:.*")
_SCRIPT_CHARS = 120
_ERRORS = (
    ("status", "incomplete"),
    ("status", "failed"),
    ("status", "error"),
    ("is_error", True),
    ("success", False),
)
UNMERGEABLE = "relay_unmergeable"  # The code of the error that Codex is given.


class Unmergeable(Exception):
    """A call's outputs cannot be merged. The message can be shown in a chat."""


@dataclass
class _ToolCall:
    """A tool call in a request, with its ordinal number and its outputs."""

    item: Item
    number: int
    outputs: list[int] = field(default_factory=list)  # Their positions in the request.


def attribute(items: Sequence[Item]) -> list[Item]:
    """Keep each call's own result, and turn its notifications into user messages that name it."""
    calls, orphans = _group_calls(items)
    replaced = {
        index: [_notification_message({}, items[index])]
        for index in orphans
        if _is_notification(items[index])
    }
    for call in calls:
        result_at = next(
            (index for index in call.outputs if not _is_notification(items[index])), None
        )
        origin = _origin(call, None if result_at is None else items[result_at])
        replaced |= {
            index: [_notification_message(origin, items[index])]
            for index in call.outputs
            if index != result_at
        }
        if result_at is None and call.outputs:
            # Codex repairs an interrupted call only if it has no output at all.
            repair = {"type": OUTPUT, "call_id": call.item["call_id"], "output": "aborted"}
            replaced[call.outputs[0]].insert(0, repair)
    return _apply_replacements(items, replaced)


def merge(items: Sequence[Item]) -> list[Item]:
    """Join each call's outputs into one. Raises `Unmergeable` unless they are adjacent."""
    replaced: dict[int, list[Item]] = {}
    for call in _group_calls(items)[0]:
        if len(call.outputs) < 2:
            continue
        first, *rest = call.outputs
        if rest[-1] - first != len(rest):
            raise Unmergeable(
                f"A script's late output (call {call.item['call_id']}) came after other messages, "
                'so it cannot be merged. Switch relay.late_outputs to "attribute", or use /new.'
            )
        replaced |= {index: [] for index in rest}
        replaced[first] = [_joined([items[index] for index in call.outputs])]
    return _apply_replacements(items, replaced)


def _group_calls(items: Sequence[Item]) -> tuple[list[_ToolCall], list[int]]:
    """Return the calls with their outputs, and the positions of outputs that have no call."""
    calls: list[_ToolCall] = []
    orphans: list[int] = []
    latest: dict[str, _ToolCall] = {}  # Some providers reuse ids.
    for index, item in enumerate(items):
        if not (call_id := item.get("call_id")):
            continue
        if item.get("type") == CALL:
            latest[call_id] = _ToolCall(item, len(calls) + 1)
            calls.append(latest[call_id])
        elif item.get("type") == OUTPUT:
            (latest[call_id].outputs if call_id in latest else orphans).append(index)
    return calls, orphans


def _apply_replacements(items: Sequence[Item], replaced: dict[int, list[Item]]) -> list[Item]:
    return [new for index, item in enumerate(items) for new in replaced.get(index, [item])]


def _is_notification(output: Item) -> bool:
    """Return whether an output came from `notify()`. Only those carry the tool's name."""
    return bool(output.get("name"))


def _origin(call: _ToolCall, result: Item | None) -> dict[str, str]:
    """Return the attributes that tell the model which script sent a notification."""
    # Only the start of the result is Codex's own. The rest is what the script printed.
    head = _parts(result)[:1] if result else []
    if head and (cell := _CELL.match(head[0].get("text", ""))):
        return {"cell_id": cell[1]}
    script = " ".join(_PRAGMA.sub("", call.item.get("input", "")).split())
    return {
        "call": f"{call.item.get('name')} call number {call.number}",
        "script_begins": script[:_SCRIPT_CHARS],
    }


def _notification_message(origin: dict[str, str], output: Item) -> Item:
    end = "</notify>"
    start = element("notify", origin or {"call": "no longer in view"}, "").removesuffix(end)
    # Texts are joined before they are escaped, so that two cannot form a tag together.
    body = [
        _text(escape_envelope(part["text"])) if _is_text(part) else part
        for part in _join_texts(_parts(output))
    ]
    return {
        "type": "message",
        "role": "user",
        "content": _join_texts([_text(start), *body, _text(end)]),
    }


def _joined(outputs: Sequence[Item]) -> Item:
    joined = dict(outputs[0])
    if all(isinstance(output["output"], str) for output in outputs):
        joined["output"] = "\n".join(output["output"] for output in outputs)
    else:
        joined["output"] = [part for output in outputs for part in _parts(output)]
    for key, value in _ERRORS:
        if any(output.get(key) == value for output in outputs):
            joined[key] = value
    return joined


def _parts(output: Item) -> list[Item]:
    body: str | list[Item] = output["output"]
    return [_text(body)] if isinstance(body, str) else body


def _join_texts(parts: Sequence[Item]) -> list[Item]:
    fused: list[Item] = []
    for is_text, run in groupby(parts, _is_text):
        alike = list(run)
        fused += [_text("".join(part["text"] for part in alike))] if is_text else alike
    return fused


def _text(text: str) -> Item:
    return {"type": "input_text", "text": text}


def _is_text(part: Item) -> bool:
    return part.get("type") == "input_text"
