"""Helps a model that Codex does not list to use the `message` tool.

Such a model may be small, and a small model imitates its history more than it follows its
instructions. So its thread begins with example exchanges. Each example item has an id that marks
it, by which `history.py` keeps it out of every copy of the thread.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ... import message_tool
from ...prompting.envelope import element, wrap
from ...prompting.templates import PromptTemplates
from ...types.agent import Setup, Tool, Toolset
from .history import EXAMPLE_MARK
from .schema import Json

_TIME = "Mon 1 Jan 2001, 09:00 UTC"
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "function_call_output": "fco"}


def with_final_required(toolsets: Sequence[Toolset]) -> tuple[Toolset, ...]:
    """Mark the `message` tool's `final` as required. The engine still accepts a call without it."""
    return tuple(
        replace(
            toolset,
            tools=tuple(
                replace(tool, schema={**tool.schema, "required": ["final"]})
                if _takes_final(toolset, tool)
                else tool
                for tool in toolset.tools
            ),
        )
        for toolset in toolsets
    )


def examples(setup: Setup, templates: PromptTemplates) -> list[Json]:
    """Return the example exchanges as history items. Their ids change when their words do.

    With automatic delivery there are none, because the model then answers in prose.
    """
    if not any(_takes_final(toolset, tool) for toolset in setup.toolsets for tool in toolset.tools):
        return []
    items = [*_exchanges(setup.conversation.partition(":")[0], templates)]
    digest = hashlib.sha256(json.dumps(items).encode()).hexdigest()[:8]
    for number, item in enumerate(items):
        item["id"] = f"{_ID_PREFIXES[item['type']]}{EXAMPLE_MARK}{digest}_{number}"
        if item["type"] != "message":
            # Some servers accept only nine letters and digits. An output follows its call.
            item["call_id"] = f"example{number - ('output' in item):02}"
    return items


def _exchanges(channel: str, templates: PromptTemplates) -> Iterator[Json]:
    """Yield the examples. Their choice and order were measured: see docs/real-model.md."""

    def words(key: str) -> str:
        return templates(f"examples.{key}")

    def person(key: str) -> Json:
        # The model follows an example less well if its envelope differs from that of real input.
        sender = {"chat_id": 0, "sender_id": 0, "sender": "Example", "message_id": 0}
        text = wrap("channel", {"source": channel} | sender, words(key))
        return _input(f"{text}\n{wrap('received', {}, _TIME)}")

    def event(key: str) -> str:
        return wrap("channel", {"source": "monitor"}, words(key))

    def send(key: str, *, final: bool = True) -> Iterator[Json]:
        # llama.cpp makes the model write required arguments first, so `final` comes first here too.
        result = words("released" if final else "delivered")
        return _call(message_tool.NAME, {"final": final, "text": words(key)}, result)

    def skip() -> Iterator[Json]:
        return _call(message_tool.NAME, {"final": True, "action": "skip"}, words("skipped"))

    yield person("fact")
    yield from send("fact_answer")

    yield _input(event("event"))
    yield from skip()

    yield person("vague")
    yield from send("vague_answer")

    yield person("look_up")
    yield from _call("find_ticket", {"number": "5"}, words("look_up_answer"))
    yield from send("look_up_answer")

    yield person("reminder")
    job = {"action": "add", "in_s": 300, "prompt": words("reminder_task")}
    yield from _call("schedule", job, words("reminder_result"))
    yield from send("reminder_answer")

    yield person("slow")
    yield from send("slow_progress", final=False)
    yield from _call("export_tickets", {}, words("slow_result"))
    yield from send("slow_answer")

    yield person("vague_action")
    yield from send("vague_action_answer")

    now = element("lastword", {}, templates("notes.now", time=_TIME))
    yield _input(f"{now}\n{event('timed_event')}")
    yield from skip()

    yield _input(element("lastword", {}, words("end")))


def _takes_final(toolset: Toolset, tool: Tool) -> bool:
    is_message = (toolset.namespace, tool.name) == (message_tool.NAMESPACE, message_tool.NAME)
    return is_message and "final" in tool.schema["properties"]


def _input(text: str) -> Json:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def _call(name: str, arguments: Json, result: str) -> Iterator[Json]:
    yield {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}
    yield {"type": "function_call_output", "output": result}
