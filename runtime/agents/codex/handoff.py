"""Threads on their way from Codex's own CLI, and to it. Either way, a copy goes on."""

import asyncio
from dataclasses import replace
from pathlib import Path

from codex_cli_bin import bundled_codex_path

from ...types.agent import (
    AgentError,
    CliThread,
    CliThreads,
    CopiedIn,
    HandedOff,
    Setup,
)
from ...utils.secrets import scrub
from . import handoff_file, launch, methods
from .history import CodexHistory
from .schema import ThreadSummary
from .server import AppServer
from .threads import ThreadLoader, read_history

_LISTED = 50
_TITLE_CHARS = 200


async def begun_in(server: AppServer, workspace: Path) -> CliThreads:
    which = {"cwd": str(workspace), "sourceKinds": ["cli", "exec"], "modelProviders": []}
    page = await server.rpc.call(
        methods.THREAD_LIST, which | {"limit": _LISTED, "sortKey": "updated_at"}
    )
    theirs = (each for each in page["data"] if each["originator"] != launch.CLIENT)
    return CliThreads(tuple(CliThread(e["id"], _title(e), e["updatedAt"]) for e in theirs))


async def copy_in(threads: ThreadLoader, setup: Setup, thread: str) -> CopiedIn:
    about, past = await _read(threads.server, thread)
    copy = await threads.open(replace(setup, title=_title(about)), CodexHistory(past.items), "")
    return CopiedIn(copy.id)


async def hand_off(threads: ThreadLoader, setup: Setup) -> HandedOff:
    server = threads.server
    about, past = await _read(server, setup.thread or "")
    records = handoff_file.records(past.items, setup.toolsets, threads.note("handed_off"))
    try:
        copy = await asyncio.to_thread(
            handoff_file.write, server.codex_home, about, setup.workspace, records
        )
    except OSError as error:
        raise AgentError(f"The copy cannot be written: {error.strerror}.") from None
    name = f"From the chat: {about['name'] or 'no title'}"
    await server.rpc.call("thread/name/set", {"threadId": copy, "name": name})
    is_usual = server.codex_home == Path.home() / ".codex"
    environment = () if is_usual else (("CODEX_HOME", str(server.codex_home)),)
    return HandedOff((str(bundled_codex_path()), "resume", copy), environment)


async def _read(server: AppServer, thread: str) -> tuple[ThreadSummary, CodexHistory]:
    """Without loading it, so it may be open elsewhere."""
    about = (await server.rpc.call(methods.THREAD_READ, {"threadId": thread}))["thread"]
    if not (past := await read_history(Path(about["path"]))).items:
        raise AgentError("Codex has no history of that conversation that can be read.")
    return about, past


def _title(thread: ThreadSummary) -> str:
    return scrub(thread["name"] or thread["preview"])[:_TITLE_CHARS]
