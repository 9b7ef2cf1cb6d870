"""Converts between Codex's JSON items and the engine's types."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

from ...types.agent import Checklist, Input, Picture, ToolResult, WorkStep
from ...utils.secrets import scrub
from ..images import read_image
from ..reporting import output_tail
from . import history, schema
from .schema import Json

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


def tool_result(result: ToolResult) -> Json:
    images = ({"type": "inputImage", "imageUrl": url} for url in result.images)
    content = [{"type": "inputText", "text": result.text}, *images]
    return {"success": result.ok, "contentItems": content}


def user_message(
    notes: Sequence[str], inputs: Sequence[Input], held: Sequence[Input], *, hide_paths: bool
) -> Json:
    """Return the parameters of a user message with these notes and inputs.

    Its client id also names the inputs already `held` in the history, because a copied history has
    lost its client ids. With `hide_paths`, images go as data, since Codex would name their files.
    """
    content: list[Json] = [{"type": "text", "text": note} for note in notes if note]
    for item in inputs:
        content.append({"type": "text", "text": item.text})
        if hide_paths:
            images = filter(None, map(read_image, item.images))
            content += ({"type": "image", "url": image.url} for image in images)
        else:
            content += ({"type": "localImage", "path": path} for path in item.images)
    client_id = history.client_id_for([*held, *inputs]) if content else None
    return {"input": content, "clientUserMessageId": client_id}


def step(item: schema.ThreadItem, *, finished: bool) -> WorkStep | None:
    """Return the work step for an item, or None if the item is a message or the like."""
    exit_code, output = None, ""
    match item["type"]:
        case "commandExecution":
            kind, text = "command", command_line(item["command"])
            exit_code = item["exitCode"]
            output = output_tail(item["aggregatedOutput"] or "")
        case "fileChange":
            kind, text = "file_change", ", ".join(change["path"] for change in item["changes"])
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
    return WorkStep(item["id"], kind, scrub(text), ok, exit_code, output)


def checklist(plan: Sequence[schema.TurnPlanStep]) -> Checklist:
    unfinished = (index for index, step in enumerate(plan) if step["status"] != "completed")
    return Checklist(tuple(scrub(step["step"]) for step in plan), next(unfinished, len(plan)))


def command_line(command: str) -> str:
    """Return a command as the model wrote it, without the `sh -c` that Codex wraps it in."""
    if not (shell := _SHELL.match(command)):
        return command
    script, at = [], shell.end()
    # shlex would take quadratic time over a long word.
    while piece := _WORD_PIECE.match(command, at):
        text, at = piece[piece.lastgroup or 0], piece.end()
        script.append(re.sub(r'\\(["\\])', r"\1", text) if piece["double"] else text)
    return "".join(script) if script and at == len(command) else command


def picture(item: schema.ThreadItem) -> Picture | None:
    """Return the image that the model generated in this item, if any.

    The image must be sent, because Codex tells the model that the person already sees it.
    """
    if item["type"] != "imageGeneration" or item["status"] != "completed":
        return None
    if encoded := item.get("result"):
        return Picture("picture.png", base64.b64decode(encoded))
    saved = item.get("savedPath")
    return Picture("picture.png", Path(saved).read_bytes()) if saved else None
