"""What the scripted model does. One step is one response."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .sync import Gate

Json = dict[str, Any]


@dataclass(frozen=True)
class StreamCut:
    """The stream breaks off here."""


@dataclass(frozen=True)
class HttpError:
    status: int
    error: Json


@dataclass(frozen=True)
class TokenUsage:
    usage: Json | None


@dataclass(frozen=True, repr=False)
class Step:
    label: str
    parts: tuple[
        Json | Gate | StreamCut | HttpError | TokenUsage, ...
    ]  # Json: an output item or an event

    def __repr__(self) -> str:
        return self.label


def _label(name: str, /, *values: object, **options: object) -> str:
    shown = [*map(repr, values), *(f"{key}={value!r}" for key, value in options.items())]
    return f"{name}({', '.join(each if len(each) < 80 else each[:78] + '…' for each in shown)})"


def call(namespace: str | None, name: str, arguments: Any) -> Step:
    """Any tool call. Arguments that are a string go out as they are, JSON or not."""
    raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
    item = {"type": "function_call", "name": name, "arguments": raw}
    where = {"namespace": namespace} if namespace else {}
    return Step(_label("call", namespace, name, arguments), (item | where,))


def tool(name: str, /, **arguments: Any) -> Step:
    """A call of one of the bot's own tools."""
    return Step(_label("tool", name, **arguments), call("chat", name, arguments).parts)


def schedule(prompt: str | None = None, **arguments: Any) -> Step:
    """A call of the `schedule` tool. With a prompt, its action is `add`."""
    arguments = arguments if prompt is None else {"action": "add", "prompt": prompt, **arguments}
    return Step(_label("schedule", **arguments), call("chat", "schedule", arguments).parts)


def _say(label: str, arguments: Mapping[str, Any]) -> Step:
    return Step(label, call("chat", "message", arguments).parts)


def progress(text: str, **arguments: Any) -> Step:
    """A send with `final=false`."""
    return _say(_label("progress", text, **arguments), {"text": text, "final": False, **arguments})


def final(text: str, **arguments: Any) -> Step:
    """A send with `final=true`."""
    return _say(_label("final", text, **arguments), {"text": text, "final": True, **arguments})


def message(text: str | None = None, **arguments: Any) -> Step:
    """A call of the `message` tool with just these arguments, so `final` is omitted."""
    arguments = arguments if text is None else {"text": text, **arguments}
    return _say(_label("message", **arguments), arguments)


def skip() -> Step:
    return _say("skip()", {"action": "skip"})


def shell(command: str, *, ask: str | None = None, **arguments: Any) -> Step:
    """A real command in the real sandbox. `ask` is the reason given for asking for approval."""
    if ask is not None:
        wider = "additional_permissions" in arguments
        kind = "with_additional_permissions" if wider else "require_escalated"
        arguments = {"justification": ask, "sandbox_permissions": kind, **arguments}
    parts = call(None, "exec_command", {"cmd": command, **arguments}).parts
    return Step(_label("shell", command), parts)


def recorded(command: str) -> Step:
    """Stands for a command of a recorded turn. It runs `true` in its place."""
    return Step(_label("recorded", command), shell("true").parts)


def code(script: str) -> Step:
    """JavaScript for code mode's `exec` tool, which Codex's default model has."""
    item = {"type": "custom_tool_call", "name": "exec", "input": script}
    return Step(_label("code", script), (item,))


def prose(text: str, *, closing: bool = True) -> Step:
    """Plain text: the model's closing words, or its commentary."""
    item = {
        "type": "message",
        "role": "assistant",
        "phase": "final_answer" if closing else "commentary",
        "content": [{"type": "output_text", "text": text}],
    }
    return Step(_label("prose", text), (item,))


def together(*steps: Step | Gate) -> Step:
    """Several things in one response, in this order. With none, the response is empty."""
    parts = [part for step in steps for part in (step.parts if isinstance(step, Step) else [step])]
    return Step(f"together({', '.join(map(repr, steps))})", tuple(parts))


def tokens(input: int | None, output: int = 10, *, cached: int = 0) -> Step:
    """Inside `together`: the response's usage, in place of 100 and 10. None reports none."""
    if input is None:
        return Step("tokens(None)", (TokenUsage(None),))
    usage = {
        "input_tokens": input,
        "input_tokens_details": {"cached_tokens": cached},
        "output_tokens": output,
        "total_tokens": input + output,
    }
    return Step(_label("tokens", input, output), (TokenUsage(usage),))


def provider_error(kind: int | str = 500, text: str = "The provider failed.", **more: Any) -> Step:
    """An HTTP status, or an error code such as `usage_limit_reached`, `context_length_exceeded`."""
    label, error = _label("provider_error", kind), {"message": text, **more}
    if isinstance(kind, int):
        return Step(label, (HttpError(kind, error),))
    if kind == "usage_limit_reached":
        return Step(label, (HttpError(429, {"type": kind, **error}),))
    failed = {"type": "response.failed", "response": {"error": {"code": kind, **error}}}
    return Step(label, (failed,))


def cut() -> Step:
    """The connection drops. Inside `together`, it drops after what comes before.

    Claude Code may lose what it had not read yet. A `Gate` before the cut gives it the time.
    """
    return Step("cut()", (StreamCut(),))


def hang() -> Step:
    """The response never ends."""
    return Step("hang()", (Gate(),))
