"""Builds the steps of the scripted model's script. Each step is one model response."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .sync import Gate

Json = dict[str, Any]


@dataclass(frozen=True)
class StreamCut:
    """The point in a response at which the connection drops."""


@dataclass(frozen=True)
class HttpError:
    """An HTTP error that is returned in place of a response."""

    status: int
    error: Json


@dataclass(frozen=True)
class TokenUsage:
    """The token usage that a response reports, or None to report none."""

    usage: Json | None


# A `Json` part is an output item or a stream event of the Responses API.
StepPart = Json | Gate | StreamCut | HttpError | TokenUsage


@dataclass(frozen=True, repr=False)
class Step:
    """One scripted response of the model. `label` names it in failure messages."""

    label: str
    parts: tuple[StepPart, ...]

    def __repr__(self) -> str:
        return self.label


def _label(name: str, /, *values: object, **options: object) -> str:
    shown = [*map(repr, values), *(f"{key}={value!r}" for key, value in options.items())]
    return f"{name}({', '.join(text if len(text) < 80 else text[:78] + '…' for text in shown)})"


def call(namespace: str | None, name: str, arguments: Any) -> Step:
    """Make the model call any tool. String arguments are sent unchanged, even if not JSON."""
    raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
    item = {"type": "function_call", "name": name, "arguments": raw}
    where = {"namespace": namespace} if namespace else {}
    return Step(_label("call", namespace, name, arguments), (item | where,))


def tool(name: str, /, **arguments: Any) -> Step:
    """Make the model call one of the bot's custom tools."""
    return Step(_label("tool", name, **arguments), call("chat", name, arguments).parts)


def schedule(prompt: str | None = None, **arguments: Any) -> Step:
    """Make the model call the `schedule` tool. Given a prompt, the action is `add`."""
    arguments = arguments if prompt is None else {"action": "add", "prompt": prompt, **arguments}
    return Step(_label("schedule", **arguments), call("chat", "schedule", arguments).parts)


def _message_call(label: str, arguments: Mapping[str, Any]) -> Step:
    return Step(label, call("chat", "message", arguments).parts)


def progress(text: str, **arguments: Any) -> Step:
    """Make the model send a progress message (`final=false`), after which the turn continues."""
    return _message_call(
        _label("progress", text, **arguments), {"text": text, "final": False, **arguments}
    )


def final(text: str, **arguments: Any) -> Step:
    """Make the model send its answer (`final=true`)."""
    return _message_call(
        _label("final", text, **arguments), {"text": text, "final": True, **arguments}
    )


def message(text: str | None = None, **arguments: Any) -> Step:
    """Make the model call the `message` tool with only these arguments, omitting `final`."""
    arguments = arguments if text is None else {"text": text, **arguments}
    return _message_call(_label("message", **arguments), arguments)


def skip() -> Step:
    """Make the model say that no answer is needed."""
    return _message_call("skip()", {"action": "skip"})


def shell(command: str, *, ask: str | None = None, **arguments: Any) -> Step:
    """Make the model run a real command in the real sandbox.

    With `ask`, the model requests approval first, and gives that text as its reason.
    """
    if ask is not None:
        wider = "additional_permissions" in arguments
        kind = "with_additional_permissions" if wider else "require_escalated"
        arguments = {"justification": ask, "sandbox_permissions": kind, **arguments}
    parts = call(None, "exec_command", {"cmd": command, **arguments}).parts
    return Step(_label("shell", command), parts)


def recorded(command: str) -> Step:
    """Represent a command from a recorded turn without running it. `true` runs instead."""
    return Step(_label("recorded", command), shell("true").parts)


def code(script: str) -> Step:
    """Make the model run JavaScript with the `exec` tool of Codex's code mode."""
    item = {"type": "custom_tool_call", "name": "exec", "input": script}
    return Step(_label("code", script), (item,))


def prose(text: str, *, closing: bool = True) -> Step:
    """Make the model write plain text: its closing words or, if not `closing`, commentary."""
    item = {
        "type": "message",
        "role": "assistant",
        "phase": "final_answer" if closing else "commentary",
        "content": [{"type": "output_text", "text": text}],
    }
    return Step(_label("prose", text), (item,))


def together(*steps: Step | Gate) -> Step:
    """Combine several steps into one response, in order. With no steps, the response is empty."""
    parts = [part for step in steps for part in (step.parts if isinstance(step, Step) else [step])]
    return Step(f"together({', '.join(map(repr, steps))})", tuple(parts))


def tokens(input: int | None, output: int = 10, *, cached: int = 0) -> Step:
    """Set a response's token usage, inside `together`. The default is 100 in and 10 out.

    `tokens(None)` makes the response report no usage.
    """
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
    """Make the model request fail with an HTTP status or with a provider's error code.

    The codes include `usage_limit_reached` and `context_length_exceeded`. Give a usage limit
    `resets_at`, in seconds since the epoch, to make the provider say when it resets.
    """
    label, error = _label("provider_error", kind), {"message": text, **more}
    if isinstance(kind, int):
        return Step(label, (HttpError(kind, error),))
    if kind == "usage_limit_reached":
        if "resets_at" in error:
            error["resets_at"] = math.ceil(error["resets_at"])  # Codex reads only whole seconds.
        return Step(label, (HttpError(429, {"type": kind, **error}),))
    failed = {"type": "response.failed", "response": {"error": {"code": kind, **error}}}
    return Step(label, (failed,))


def cut() -> Step:
    """Drop the model's connection. Inside `together`, it drops after the earlier steps.

    Claude Code may lose the part that it has not read yet. Put a `Gate` before the cut to give it
    time.
    """
    return Step("cut()", (StreamCut(),))


def hang() -> Step:
    """Make the model's response never finish."""
    return Step("hang()", (Gate(),))
