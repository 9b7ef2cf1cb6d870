"""Copies threads between the bot and Codex's own CLI, for /resume and /handoff.

In both directions the work continues in a copy, and the original stays as it is.
"""

import asyncio
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from codex_cli_bin import bundled_codex_path

from ... import message_tool
from ...prompting.envelope import without_memory_notes
from ...types.agent import (
    AgentError,
    CliThread,
    CliThreads,
    CopiedIn,
    HandedOff,
    Setup,
    Toolset,
)
from ...utils import safe_json
from ...utils.secrets import scrub
from . import launch, methods, tools
from .history import CodexHistory
from .schema import Json, ThreadSummary
from .server import AppServer
from .threads import ThreadLoader, read_history

_LISTED = 50
_TITLE_CHARS = 200

Record = tuple[str, Json]  # The type and the payload of a line in a thread's file.

_ENVELOPE = re.compile(
    r'<channel source="(?P<source>[^"]*)"(?P<more>[^>]*)>(?P<body>.*)</channel>', re.S
)


async def list_cli_threads(server: AppServer, workspace: Path) -> CliThreads:
    """Return the latest threads that were started in this workspace outside the bot."""
    filters = {"cwd": str(workspace), "sourceKinds": ["cli", "exec"], "modelProviders": []}
    page = await server.rpc.call(
        methods.THREAD_LIST, filters | {"limit": _LISTED, "sortKey": "updated_at"}
    )
    cli_threads = (thread for thread in page["data"] if thread["originator"] != launch.CLIENT)
    return CliThreads(
        tuple(
            CliThread(thread["id"], _title(thread), thread["updatedAt"]) for thread in cli_threads
        )
    )


async def copy_in(threads: ThreadLoader, setup: Setup, thread: str) -> CopiedIn:
    """Open a new thread for the bot with the history of a CLI thread."""
    summary, past = await _read(threads.server, thread)
    copy = await threads.open(replace(setup, title=_title(summary)), CodexHistory(past.items), "")
    return CopiedIn(copy.id)


async def hand_off(threads: ThreadLoader, setup: Setup) -> HandedOff:
    """Copy the conversation's thread for the CLI, and return the command that resumes it."""
    server = threads.server
    summary, past = await _read(server, setup.thread or "")
    records = _records(past.items, setup.toolsets, threads.note("handed_off"))
    try:
        copy = await asyncio.to_thread(
            _write_thread_file, server.codex_home, summary, setup.workspace, records
        )
    except OSError as error:
        raise AgentError(f"The copy cannot be written: {error.strerror}.") from None
    name = f"From the chat: {summary['name'] or 'no title'}"
    await server.rpc.call("thread/name/set", {"threadId": copy, "name": name})
    is_usual = server.codex_home == Path.home() / ".codex"
    environment = () if is_usual else (("CODEX_HOME", str(server.codex_home)),)
    return HandedOff((str(bundled_codex_path()), "resume", copy), environment)


async def _read(server: AppServer, thread: str) -> tuple[ThreadSummary, CodexHistory]:
    """Read a thread's summary and history without loading it, since it may be open elsewhere."""
    summary = (await server.rpc.call(methods.THREAD_READ, {"threadId": thread}))["thread"]
    if not (past := await read_history(Path(summary["path"]))).items:
        raise AgentError("Codex has no history of that conversation that can be read.")
    return summary, past


def _title(thread: ThreadSummary) -> str:
    return scrub(thread["name"] or thread["preview"])[:_TITLE_CHARS]


def _records(items: Sequence[Json], toolsets: Sequence[Toolset], note: str) -> Iterator[Record]:
    """Yield the lines of the CLI's copy: response items for the model, events for the screen."""
    for item in _with_answers(tools.renamed([*_without_memory(items)], toolsets, plain=False)):
        # Providers refuse reasoning without the call that it led to, and an id without its
        # reasoning.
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


def _write_thread_file(
    codex_home: Path, original: ThreadSummary, workspace: Path, records: Iterable[Record]
) -> str:
    """Write a new thread's file, and return the thread's id. Raises `OSError`.

    The file is written directly, because a thread that app-server fills with a history shows none
    of it in the CLI and appears in no list.
    """
    thread, now = str(uuid4()), datetime.now(UTC)
    at = now.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    summary = {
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
        for kind, payload in [("session_meta", summary), *records]
    )
    path = codex_home / f"sessions/{now:%Y/%m/%d}/rollout-{now:%Y-%m-%dT%H-%M-%S}-{thread}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_text("".join(lines), "utf-8")
    return thread


def _without_memory(items: Iterable[Json]) -> Iterator[Json]:
    """Yield a history without a person's memory, since /resume offers the copy in other chats."""
    for item in items:
        if item.get("role") != "user":
            yield item
            continue
        parts = (
            part | {"text": without_memory_notes(part["text"])} if "text" in part else part
            for part in item["content"]
        )
        if content := [part for part in parts if part.get("text") != ""]:
            yield item | {"content": content}


def _with_answers(items: Iterable[Json]) -> Iterator[Json]:
    """Yield a history in which each call of the `message` tool is an assistant message."""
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
        if text := "\n".join(part for part in parts if isinstance(part, str)).strip():
            phase = "commentary" if arguments.get("final") is False else "final_answer"
            content = [{"type": "output_text", "text": text}]
            yield {"type": "message", "role": "assistant", "phase": phase, "content": content}


def _as_typed(text: str) -> str:
    """Return a user message without its envelope, or "" for a note that nobody typed."""
    if not (envelope := _ENVELOPE.match(text)):
        return "" if text.startswith("<") else text
    by_person = ' sender="' in envelope["more"]
    return envelope["body"] if by_person else f"[{envelope['source']}] {envelope['body']}"
