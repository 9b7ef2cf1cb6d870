"""Codex's wire shapes, to and from the engine's values."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from runtime.agents.codex import marks
from runtime.agents.codex.relay.rewrites import UNMERGEABLE
from runtime.agents.codex.rpc import Json
from runtime.protocols.agent import Failure, Input, ToolResult, Trouble, WorkStep
from runtime.support.secrets import scrub
from runtime.turn.notices import literal

OUTPUT_CHARS = 2_000

_SHELL = re.compile(r"(/usr)?/bin/(ba|z|da)?sh -l?c ")
_WORD_PIECE = re.compile(
    r"""
      '(?P<single>[^']*)'
    | "(?P<double>[^"\\]*(?:\\.[^"\\]*)*)"
    | \\(?P<escaped>.)
    | (?P<bare>[^ \t\r\n'"\\]+)
    """,
    re.VERBOSE | re.DOTALL,
)

_TROUBLES = {
    "unauthorized": Trouble.LOGIN,
    "usageLimitExceeded": Trouble.USAGE_LIMIT,
    "rateLimitExceeded": Trouble.RATE_LIMIT,
    "contextWindowExceeded": Trouble.CONTEXT_FULL,
    "modelNotFound": Trouble.UNKNOWN_MODEL,
    "internalServerError": Trouble.SERVER,
    "serverOverloaded": Trouble.SERVER,
}
_LOG_IN = (
    "The model provider did not accept Codex's login. "
    "Log in again with `lastword login` on the bot's machine, or check the provider's key."
)
_STATUSES = {None: Trouble.UNREACHABLE, 401: Trouble.LOGIN, 429: Trouble.RATE_LIMIT}


def tool_result(result: ToolResult) -> Json:
    images = ({"type": "inputImage", "imageUrl": url} for url in result.images)
    content = [{"type": "inputText", "text": result.text}, *images]
    return {"success": result.ok, "contentItems": content}


def user_message(notes: Sequence[str], inputs: Sequence[Input], held: Sequence[Input]) -> Json:
    """It names the inputs that the history has `held` too, since a moved one has lost its marks."""
    content: list[Json] = [{"type": "text", "text": note} for note in notes if note]
    for each in inputs:
        content.append({"type": "text", "text": each.text})
        content += ({"type": "localImage", "path": path} for path in each.images)
    client_id = marks.client_id([*held, *inputs]) if content else None
    return {"input": content, "clientUserMessageId": client_id}


def step(item: Json, *, finished: bool) -> WorkStep | None:
    """None for an item that is no work of the agent's own."""
    match item["type"]:
        case "commandExecution":
            kind, text = "command", command_line(item["command"])
        case "fileChange":
            kind, text = "file_change", ", ".join(each["path"] for each in item["changes"])
        case "mcpToolCall":
            kind, text = "tool", f"{item['server']}.{item['tool']}"
        case "imageGeneration" | "sleep":
            kind, text = "tool", item["type"]
        case "webSearch":
            kind, text = "search", item.get("query") or ""
        case "collabAgentToolCall":
            kind, text = "agent", item["tool"]
        case "contextCompaction":
            kind, text = "compaction", ""
        case _:
            return None
    ok = item.get("status", "completed") == "completed" if finished else None
    output = scrub(item.get("aggregatedOutput") or "")[-OUTPUT_CHARS:]
    return WorkStep(item["id"], kind, scrub(text), ok, item.get("exitCode"), output)


def command_line(command: str) -> str:
    """As the model wrote it, without the system's shell around it."""
    if not (shell := _SHELL.match(command)):
        return command
    script, at = [], shell.end()
    while piece := _WORD_PIECE.match(command, at):  # shlex takes quadratic time over a long word
        text, at = piece[piece.lastgroup or 0], piece.end()
        script.append(re.sub(r'\\(["\\])', r"\1", text) if piece["double"] else text)
    return "".join(script) if script and at == len(command) else command


def failure(error: Json, *, will_retry: bool = False) -> Failure:
    info, detail = error.get("codexErrorInfo"), error["message"]
    with suppress(ValueError, KeyError, TypeError, RecursionError):  # a 400's body is raw
        detail = str(json.loads(detail[detail.index("{") :])["error"]["message"])
    if isinstance(info, dict):
        status = next(iter(info.values())).get("httpStatusCode", 0)
        trouble = _STATUSES.get(status) or (Trouble.SERVER if status >= 500 else Trouble.OTHER)
    elif detail.startswith("stream disconnected"):
        trouble = Trouble.UNREACHABLE
    else:
        trouble = _TROUBLES.get(info or "", Trouble.OTHER)
    return Failure(trouble, sentence(detail), will_retry, _notice(trouble, error["message"]))


def _notice(trouble: Trouble, body: str) -> str | None:
    if trouble is Trouble.LOGIN:
        return _LOG_IN
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        error = json.loads(body[body.index("{") :])["error"]
        if error["code"] == UNMERGEABLE:  # the relay's own words, which name the next step
            return f"The agent could not answer: {literal(sentence(error['message']))}"
    return None


def sentence(text: str) -> str:
    return " ".join(scrub(text).split())[:400]
