"""Converts between Claude Code's JSON frames and the engine's types."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from ...types.agent import (
    ContextUsed,
    Failure,
    FailureKind,
    Input,
    Model,
    Question,
    Usage,
    WorkStep,
)
from ...utils.secrets import scrub
from ...utils.text import one_line_error
from ..cards import question_text
from ..images import read_image
from ..process import Json
from ..reporting import output_tail

_EXIT = re.compile(r"Exit code (\d+)\n?")
_REGAIN_ACCESS = re.compile(r"regain access on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC")
_KIND_BY_CODE = {
    "authentication_failed": FailureKind.LOGIN,
    "billing_error": FailureKind.USAGE_LIMIT,
    "rate_limit": FailureKind.RATE_LIMIT,
    "overloaded": FailureKind.SERVER,
    "server_error": FailureKind.SERVER,
    "model_not_found": FailureKind.UNKNOWN_MODEL,
    "connection_failed": FailureKind.UNREACHABLE,
    "prompt_too_long": FailureKind.CONTEXT_FULL,
}
_NOTICES = {
    FailureKind.LOGIN: "The model provider did not accept Claude Code's key. "
    "Check `ANTHROPIC_API_KEY` in the bot's environment, and restart it.",
    FailureKind.USAGE_LIMIT: "Claude Code's account has reached its usage limit. "
    "Add credit or raise the limit, then ask again.",
    FailureKind.CONTEXT_FULL: "This conversation no longer fits in the model's context, "
    "and could not be compacted. Use /new to start afresh.",
    FailureKind.TIMEOUT: "The model's server sent nothing in time. A local server may still be "
    "reading a long prompt. Ask again, or raise `API_TIMEOUT_MS` in the bot's environment, and "
    "`agent.stall_timeout_s` with it.",
}


def content(notes: Sequence[str], inputs: Sequence[Input]) -> list[Json]:
    """Return the content blocks of a user message, reading its images from disk."""
    blocks: list[Json] = [{"type": "text", "text": note} for note in notes if note]
    for item in inputs:
        blocks.append({"type": "text", "text": item.text})
        for image in filter(None, map(read_image, item.images)):  # The text names any other.
            source = {"type": "base64", "media_type": image.media_type, "data": image.base64}
            blocks.append({"type": "image", "source": source})
    return blocks


def tool_result(ok: bool, text: str, images: Sequence[str] = (), *, ends: bool = False) -> Json:
    """Return the MCP result of a tool call.

    Claude Code never ends a turn on an error, so a result that `ends` one is not marked as one.
    """
    blocks: list[Json] = [{"type": "text", "text": text}]
    for url in images:
        kind, _, data = url.removeprefix("data:").partition(";base64,")
        blocks.append({"type": "image", "mimeType": kind, "data": data})
    return {"content": blocks, "isError": not (ok or ends), "_meta": {"claude/endTurn": ends}}


def step(call: Json) -> WorkStep | None:
    """Return the work step for a tool call, or None if that tool is not shown as a step."""
    tool_input = call["input"] if isinstance(call["input"], dict) else {}
    match call["name"]:
        case "Bash":
            kind, text = "command", tool_input.get("command")
        case "Write" | "Edit":
            kind, text = "file_change", tool_input.get("file_path")
        case "Read" as name:
            kind, text = "tool", f"{name} {tool_input.get('file_path')}"
        case "Agent":
            kind, text = "agent", tool_input.get("description")
        case _:
            return None
    return WorkStep(call["id"], kind, scrub(str(text or "")), only_reads=call["name"] == "Read")


def finished(started: WorkStep, result: Json) -> WorkStep:
    """Return a step with the outcome and the output from its tool result."""
    ok, text = not result.get("is_error"), _text(result.get("content") or "")
    if started.kind != "command":
        return replace(started, ok=ok, output="" if ok else output_tail(text))
    if failed := None if ok else _EXIT.match(text):
        return replace(
            started, ok=False, exit_code=int(failed[1]), output=output_tail(text[failed.end() :])
        )
    return replace(started, ok=ok, exit_code=0 if ok else None, output=output_tail(text))


def usage(counts: Json) -> Usage:
    """Return one request's usage, adding the cached tokens that Claude Code counts apart."""
    cached = counts.get("cache_read_input_tokens") or 0
    fresh = (counts.get("input_tokens") or 0) + (counts.get("cache_creation_input_tokens") or 0)
    return Usage(fresh + cached, cached, counts.get("output_tokens") or 0)


def context(last_request: Usage, result: Json, model: str) -> ContextUsed:
    window = (result.get("modelUsage") or {}).get(model, {}).get("contextWindow")
    return ContextUsed(last_request.input_tokens + last_request.output_tokens, window)


def unreported(result: Json, reported: Sequence[Usage]) -> Usage | None:
    """Return what a turn spent beyond its own requests, on sub-agents and compaction."""
    models = (result.get("model_usage_since_last_result") or {}).values()

    def more(counted: int, *fields: str) -> int:
        return max(0, int(sum(model[name] for model in models for name in fields)) - counted)

    inputs = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
    rest = Usage(
        more(sum(request.input_tokens for request in reported), *inputs),
        more(sum(request.cached_input_tokens for request in reported), "cacheReadInputTokens"),
        more(sum(request.output_tokens for request in reported), "outputTokens"),
    )
    return rest if rest.input_tokens or rest.output_tokens else None


def failure(frame: Json) -> Failure:
    """Return the failure in an assistant message that stands for an API error."""
    detail = _text(frame["message"]["content"])
    # The text may quote the raw body.
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        detail = str(json.loads(detail[detail.index("{") :])["error"]["message"])
    kind = _KIND_BY_CODE.get(frame.get("api_error") or "") or _KIND_BY_CODE.get(frame["error"])
    if detail.removeprefix("API Error: ").startswith("Request timed out"):
        kind = FailureKind.TIMEOUT  # Its code is that of a server error.
    if not kind and "usage limits" in detail:  # The API has no code for a spending limit.
        kind = FailureKind.USAGE_LIMIT
    kind = kind or FailureKind.OTHER
    detail = re.sub(r"^API Error: (\d{3} )?", "", detail)
    resets_at = _reset_time(detail) if kind is FailureKind.USAGE_LIMIT else None
    return Failure(kind, one_line_error(detail), notice=_NOTICES.get(kind), resets_at=resets_at)


def _reset_time(message: str) -> float | None:
    """Return when a spending limit resets. The API gives that only in the words of its error."""
    if found := _REGAIN_ACCESS.search(message):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{found[1]}T{found[2]}+00:00").timestamp()
    return None


def retry(frame: Json) -> Failure:
    """Return the failure that an `api_retry` frame reports."""
    if not (status := frame.get("error_status")):
        return Failure(FailureKind.UNREACHABLE, "the connection failed", will_retry=True)
    kind = _KIND_BY_CODE.get(frame.get("error") or "", FailureKind.OTHER)
    return Failure(kind, f"the provider answered {status}", will_retry=True)


def question(asked: Json) -> Question:
    """Convert a question of the model's. A person can type an answer to choose several options."""
    labels = (scrub(option["label"]) for option in asked["options"])
    return Question(scrub(question_text(asked["question"], asked["options"])), tuple(labels))


def models(response: Json) -> tuple[Model, ...]:
    """Return the models that the response to `initialize` lists."""
    default = next(
        (model.get("resolvedModel") for model in response["models"] if model["value"] == "default"),
        "",
    )
    return tuple(
        Model(
            model["value"],
            (*model.get("supportedEffortLevels", ()),),
            model.get("resolvedModel") == default,
        )
        for model in response["models"]
        if model["value"] != "default"
    )


def _text(blocks: str | list[Json]) -> str:
    if isinstance(blocks, str):
        return blocks
    return "\n".join(block["text"] for block in blocks if block["type"] == "text")
