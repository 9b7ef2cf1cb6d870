"""Writes a thread's file for Codex's CLI, with none of our tools and with answers as answers.

A thread that app-server fills with a history shows nothing of it, and is in no list.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from ... import message_tool
from ...types.agent import Toolset
from ...utils import safe_json
from . import tools
from .schema import Json, ThreadSummary

Record = tuple[str, Json]  # its type and its payload

_ENVELOPE = re.compile(
    r'<channel source="(?P<source>[^"]*)"(?P<more>[^>]*)>(?P<body>.*)</channel>', re.S
)


def records(items: Sequence[Json], toolsets: Sequence[Toolset], note: str) -> Iterator[Record]:
    """The model reads the response items, and the screen shows the events."""
    for item in _with_answers(tools.renamed(items, toolsets, plain=False)):
        # Reasoning is refused without the call that it led to, and an id without its reasoning.
        if item["type"] != "reasoning":
            yield "response_item", {key: value for key, value in item.items() if key != "id"}
        if item["type"] == "message":
            texts = [part["text"] for part in item["content"] if "text" in part]
            by_person = item["role"] == "user"
            if shown := "\n\n".join(filter(None, map(_as_typed, texts) if by_person else texts)):
                kind = "user_message" if by_person else "agent_message"
                yield "event_msg", {"type": kind, "message": shown}
    content = [{"type": "input_text", "text": note}]
    yield "response_item", {"type": "message", "role": "developer", "content": content}


def write(
    codex_home: Path, original: ThreadSummary, workspace: Path, records: Iterable[Record]
) -> str:
    """Gives the new thread's id. Raises `OSError`."""
    thread, now = str(uuid4()), datetime.now(UTC)
    at = now.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    about = {
        "id": thread,
        "timestamp": at,
        "cwd": str(workspace),
        "source": "cli",
        "originator": "lastword_handoff",
        "cli_version": original["cliVersion"],
        "model_provider": original["modelProvider"],
    }
    lines = (
        json.dumps({"timestamp": at, "type": kind, "payload": payload}) + "\n"
        for kind, payload in [("session_meta", about), *records]
    )
    path = codex_home / f"sessions/{now:%Y/%m/%d}/rollout-{now:%Y-%m-%dT%H-%M-%S}-{thread}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text("".join(lines), "utf-8")
    return thread


def _with_answers(items: Iterable[Json]) -> Iterator[Json]:
    """What the `message` tool sent becomes the model's own words."""
    sends: set[str] = set()
    for item in items:
        if (item.get("namespace"), item.get("name")) == (message_tool.NAMESPACE, message_tool.NAME):
            sends.add(item["call_id"])
            with suppress(ValueError):
                yield from _answer(safe_json.loads(item["arguments"].encode()))
        elif item.get("call_id") not in sends:
            yield item


def _answer(arguments: object) -> Iterator[Json]:
    if isinstance(arguments, dict):
        files = arguments.get("files")
        parts = [arguments.get("text"), *(files if isinstance(files, list) else ())]
        if text := "\n".join(each for each in parts if isinstance(each, str)).strip():
            phase = "commentary" if arguments.get("final") is False else "final_answer"
            content = [{"type": "output_text", "text": text}]
            yield {"type": "message", "role": "assistant", "phase": phase, "content": content}


def _as_typed(text: str) -> str:
    """Empty for the notes of the runtime and of Codex, which nobody typed."""
    if not (envelope := _ENVELOPE.match(text)):
        return "" if text.startswith("<") else text
    by_person = ' sender="' in envelope["more"]
    return envelope["body"] if by_person else f"[{envelope['source']}] {envelope['body']}"
