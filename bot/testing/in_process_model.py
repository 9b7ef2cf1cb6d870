"""Lets a custom agent use the scripted model through method calls, with no HTTP."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from uuid import uuid4

from ..runtime.types.agent import Failure, FailureKind, Said, Setup, ToolCall, Usage
from .model_request import Request
from .steps import HttpError, Json, Step, StreamCut, TokenUsage
from .sync import Gate

_FAILURE_KINDS: dict[object, FailureKind] = {
    "usage_limit_reached": FailureKind.USAGE_LIMIT,
    "context_length_exceeded": FailureKind.CONTEXT_FULL,
    401: FailureKind.LOGIN,
    402: FailureKind.NO_CREDIT,
    429: FailureKind.RATE_LIMIT,
    **dict.fromkeys(range(500, 600), FailureKind.SERVER),
}


class ScriptedThread:
    """One conversation with the scripted model. Get one from `ScriptedModel.thread()`."""

    def __init__(self, next_step: Callable[[Request], Awaitable[Step]]) -> None:
        self.id = uuid4().hex
        self._next_step = next_step
        self._items: list[Json] = []

    def add_input(self, text: str) -> None:
        """Append a user message to the history."""
        self._items.append({"role": "user", "content": text})

    def add_result(self, call: ToolCall, text: str) -> None:
        self._items.append({"type": "function_call_output", "call_id": call.id, "output": text})

    async def respond(self, setup: Setup) -> AsyncIterator[ToolCall | Said | Usage | Failure]:
        """Make one model request, and yield its output. The last item is `Usage` or `Failure`."""
        step = await self._next_step(self._request(setup))
        usage: Usage | None = Usage(100, 0, 10)
        for part in step.parts:
            match part:
                case Gate():
                    await part.pass_through()
                case TokenUsage(given):
                    usage = _usage(given) if given else None
                case StreamCut():
                    yield Failure(FailureKind.UNREACHABLE, "the stream broke off")
                    return
                case HttpError(status, error):
                    yield _failure(error.get("type", status), error)
                    return
                case {"type": "response.failed", "response": {"error": error}}:
                    yield _failure(error["code"], error)
                    return
                case _:
                    self._items.append(part)
                    yield _output(part)
        if usage:
            yield usage

    def _request(self, setup: Setup) -> Request:
        toolsets = [
            {
                "type": "namespace",
                "name": toolset.namespace,
                "tools": [
                    {
                        "type": "function",
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": dict(tool.schema),
                    }
                    for tool in toolset.tools
                ],
            }
            for toolset in setup.toolsets
        ]
        items = [{"role": "developer", "content": setup.instructions}, *self._items]
        body = {"model": setup.model or "mock-model", "input": items, "tools": toolsets}
        return Request(json.dumps(body).encode(), {"thread-id": self.id})


def _output(item: Json) -> ToolCall | Said:
    if item["type"] == "message":
        return Said(item["content"][0]["text"], closing=item["phase"] == "final_answer")
    arguments = item["arguments" if "arguments" in item else "input"]
    with suppress(ValueError):
        arguments = json.loads(arguments)
    return ToolCall(uuid4().hex, item.get("namespace", ""), item["name"], arguments)


def _usage(usage: Json) -> Usage:
    cached = usage["input_tokens_details"]["cached_tokens"]
    return Usage(usage["input_tokens"], cached, usage["output_tokens"])


def _failure(kind: object, error: Json) -> Failure:
    failure_kind = _FAILURE_KINDS.get(kind, FailureKind.OTHER)
    return Failure(failure_kind, error["message"], resets_at=error.get("resets_at"))
