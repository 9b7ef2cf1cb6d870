"""Loads a conversation's thread: the one that it has, or a new one told what went before."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from pathlib import Path

from runtime.agents.codex import items
from runtime.agents.codex.rpc import Json, RpcError, RpcMessage
from runtime.agents.codex.server import Server, Thread
from runtime.protocols.agent import Setup

log = logging.getLogger(__name__)

_RESUME_TRIES = 50  # a Codex that is exiting, or unloading it, holds a thread for a moment


async def load(
    server: Server,
    setup: Setup,
    oldest_input: int,
    hear: Callable[[Thread, RpcMessage], None],
    transcript: Callable[[], Awaitable[str]],
) -> Thread:
    if setup.thread in server.threads:
        return server.threads[setup.thread]
    if setup.thread:
        thread = server.threads[setup.thread] = Thread(setup.thread, hear)
        try:
            await _resume(server, thread, setup)
            await _recall_inputs(server, thread, oldest_input)
            return thread
        except RpcError as error:
            del server.threads[thread.id]
            log.warning("Replacing a thread that Codex cannot resume: %s", error)
    seed = await transcript()
    own = {"dynamicTools": items.tools(setup.toolsets), "model": setup.model}
    opened = await server.rpc.call("thread/start", _params(server, setup) | own)
    thread = Thread(opened["thread"]["id"], hear, opened["model"], opened["reasoningEffort"])
    server.threads[thread.id], thread.seed = thread, seed
    return thread


def _params(server: Server, setup: Setup) -> Json:
    return {
        "cwd": str(setup.workspace),
        "developerInstructions": setup.instructions,
        "approvalPolicy": "on-request",
        "approvalsReviewer": "user",
        "config": server.thread_config() | _instruction_search(server.config, setup.workspace),
    }


def _instruction_search(config: Json, workspace: Path) -> Json:
    """Codex looks for AGENTS.md from inside the sandbox, which it starts anew for each place."""
    others = config.get("project_doc_fallback_filenames") or ()
    names = ["AGENTS.md", "AGENTS.override.md", *others]
    places = (folder / name for folder in (workspace, *workspace.parents) for name in names)
    if not any(map(os.path.lexists, places)):
        return {"project_doc_max_bytes": 0}
    if config.get("project_root_markers") in (None, [".git"]) and not (workspace / ".git").exists():
        # The sandbox puts an empty .git in the workspace, which would hide the repository above.
        return {"project_root_markers": [".git/HEAD"]}
    return {}


async def _resume(server: Server, thread: Thread, setup: Setup) -> None:
    params = _params(server, setup) | {"threadId": thread.id, "excludeTurns": True}
    for left in reversed(range(_RESUME_TRIES)):
        try:
            opened = await server.rpc.call("thread/resume", params)
        except RpcError as error:
            if not left or not any(word in str(error) for word in ("active writer", "closing")):
                raise
            await asyncio.sleep(0.1)
        else:
            thread.model, thread.effort = opened["model"], opened["reasoningEffort"]
            return


async def _recall_inputs(server: Server, thread: Thread, oldest: int) -> None:
    """Reads the history backwards, as far as input that is still unanswered could lie."""
    params: Json = {"threadId": thread.id, "limit": 20, "sortDirection": "desc"}
    while oldest:
        page = await server.rpc.call("thread/items/list", params)
        for entry in page["data"]:
            if held := items.inputs_in(entry["item"]):
                if max(held) < oldest:
                    return
                thread.inputs = held | thread.inputs
        if not page["nextCursor"]:
            return
        params["cursor"] = page["nextCursor"]
