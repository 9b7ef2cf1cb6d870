"""Translates the scripted model's steps to Anthropic's Messages API, for Claude Code."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property
from uuid import uuid4

from aiohttp import web

from .http_server import drop
from .model_request import Request
from .steps import HttpError, Json, Step, StreamCut, TokenUsage, tokens
from .sync import Gate

_BACKGROUND_BELOW_MS = 10_000  # a `shell` step with a shorter yield time runs in the background
_ERROR_MESSAGES = {  # the Messages API has no codes for these, only the wording
    "usage_limit_reached": "Your credit balance is too low to access the Anthropic API.",
    "context_length_exceeded": "prompt is too long: 999999 tokens > 200000 maximum",
}
_SPENDING_LIMIT = (
    "You have reached your specified API usage limits. "
    "You will regain access on {0:%Y-%m-%d} at {0:%H:%M} UTC."
)


class MessagesRequest(Request):
    """A Messages API request, converted to read like any `Request`. Only `body` differs."""

    @property
    def thread(self) -> str:
        return str(json.loads(self.body["metadata"]["user_id"])["session_id"])

    @property
    def items(self) -> list[Json]:
        return list(self._items)

    @property
    def tools(self) -> dict[str, Json]:
        tools = self.body.get("tools") or ()
        return {tool["name"].removeprefix("mcp__").replace("__", ".", 1): tool for tool in tools}

    @property
    def prompts(self) -> list[str]:
        """Return the user messages that the bot sent, without those that Claude Code adds."""
        texts = (
            item["content"][0].get("text", "") for item in self._items if item.get("role") == "user"
        )
        return [text.strip() for text in texts if not text.startswith(("<system-reminder>", "["))]

    @cached_property
    def _items(self) -> list[Json]:
        items: list[Json] = [
            {"role": "developer", "content": _parts(self.body.get("system") or "")}
        ]
        for message in self.body["messages"]:
            for block in _parts(message["content"]):
                if block["type"] == "tool_result":
                    output = _parts(block.get("content") or "")
                    items.append({"call_id": block["tool_use_id"], "output": output})
                elif block["type"] == "tool_use":
                    call = {"type": "function_call", "call_id": block["id"], "name": block["name"]}
                    items.append(call | {"arguments": json.dumps(block["input"])})
                else:
                    items.append({"role": message["role"], "content": [block]})
        return items


def _parts(content: str | list[Json]) -> list[Json]:
    parts = []
    blocks: list[Json] = (
        [{"type": "text", "text": content}] if isinstance(content, str) else content
    )
    for block in blocks:
        parts.append({key: value for key, value in block.items() if key != "cache_control"})
        if source := block.get("source"):
            parts[-1]["image_url"] = f"data:{source['media_type']};base64,{source['data']}"
    return parts


async def play(step: Step, request: Request, http: web.Request) -> web.StreamResponse:
    """Stream a step as a Messages API response."""
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    *_, usage = (
        part.usage for part in (*tokens(100).parts, *step.parts) if type(part) is TokenUsage
    )
    counts = _usage(usage)
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "content": []}
    message |= {"model": request.model}
    events: list[Json] = [{"type": "message_start", "message": message | {"usage": counts}}]
    blocks: list[Json] = []

    async def flush() -> None:
        if blocks or events[-1]["type"] == "message_stop":
            await response.prepare(http)
            lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
            await response.write("".join(lines).encode())
            events.clear()

    for part in step.parts:
        match part:
            case Gate():
                await flush()
                await part.pass_through()
            case StreamCut():
                await flush()
                drop(http)
            case HttpError(_, {"resets_at": resets_at}):
                minute = datetime.fromtimestamp(math.ceil(resets_at / 60) * 60, UTC)
                return _error(400, None, _SPENDING_LIMIT.format(minute))
            case HttpError(status, error):
                refusal = _error(status, error.get("type"), error["message"])
                refusal.headers.update(error_headers(error))
                return refusal
            case {"type": "response.failed", "response": {"error": error}}:
                return _error(400, error["code"], error["message"])
            case dict():
                for block in _blocks(part):
                    events += _block_events(block, len(blocks))
                    blocks.append(block)
    stop = {"stop_reason": "tool_use" if any("name" in block for block in blocks) else "end_turn"}
    events += [{"type": "message_delta", "delta": stop, "usage": counts}, {"type": "message_stop"}]
    await flush()
    await response.write_eof()
    return response


def _usage(usage: Json | None) -> Json:
    if not usage:
        return {"input_tokens": 0, "output_tokens": 0}
    cached = usage["input_tokens_details"]["cached_tokens"]
    return {
        "input_tokens": usage["input_tokens"] - cached,
        "cache_read_input_tokens": cached,
        "output_tokens": usage["output_tokens"],
    }


def error_headers(error: Json) -> dict[str, str]:
    """Return the `Retry-After` header for `provider_error(429, retry_after=60)`, if any."""
    return {"Retry-After": str(error["retry_after"])} if "retry_after" in error else {}


def _error(status: int, kind: str | None, text: str) -> web.Response:
    if kind in _ERROR_MESSAGES:
        status, text = 400, _ERROR_MESSAGES[kind]
    error = {"type": "invalid_request_error" if status == 400 else "api_error", "message": text}
    return web.json_response({"type": "error", "error": error}, status=status)


def _blocks(item: Json) -> Iterator[Json]:
    if item["type"] == "message":
        yield {"type": "text", "text": item["content"][0]["text"]}
        return
    name, arguments = item["name"], item.get("arguments", "{}")
    with suppress(ValueError):
        arguments = json.loads(arguments)
    if item.get("namespace"):
        yield _tool_use(f"mcp__{item['namespace']}__{name}", arguments)
    elif name == "exec_command":
        yield from _shell_calls(arguments)
    else:
        yield _tool_use(name, arguments)


def _shell_calls(arguments: Json) -> Iterator[Json]:
    """Convert a `shell` step, which has Codex's arguments, to Claude Code's tool calls."""
    if "justification" in arguments:
        wanted = arguments.get("additional_permissions") or {"file_system": {"write": ["/"]}}
        access = {
            "command": arguments["cmd"],
            "reason": arguments["justification"],
            "read": wanted.get("file_system", {}).get("read", []),
            "write": wanted.get("file_system", {}).get("write", []),
            "network": wanted.get("network", {}).get("enabled", False),
        }
        yield _tool_use("mcp__lastword_sandbox__request_access", access)
    in_background = arguments.get("yield_time_ms", _BACKGROUND_BELOW_MS) < _BACKGROUND_BELOW_MS
    yield _tool_use("Bash", {"command": arguments["cmd"], "run_in_background": in_background})


def _tool_use(name: str, arguments: object) -> Json:
    return {"type": "tool_use", "id": f"toolu_{uuid4().hex}", "name": name, "input": arguments}


def _block_events(block: Json, index: int) -> list[Json]:
    if block["type"] == "text":
        empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        written = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
        empty, delta = block | {"input": {}}, {"type": "input_json_delta", "partial_json": written}
    return [
        {"type": "content_block_start", "index": index, "content_block": empty},
        {"type": "content_block_delta", "index": index, "delta": delta},
        {"type": "content_block_stop", "index": index},
    ]
