"""Loads a conversation's thread: the one that it has, or a new one told what went before."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace

from runtime.agents.codex import items
from runtime.agents.codex.rpc import Json, RpcError, RpcMessage
from runtime.agents.codex.server import Server, Thread
from runtime.agents.codex.terms import Terms
from runtime.agents.line import Line
from runtime.protocols.agent import Setup

log = logging.getLogger(__name__)

_RESUME_TRIES = 50  # a Codex that is exiting, or unloading it, holds a thread for a moment


async def load(
    server: Server,
    setup: Setup,
    oldest_input: int,
    hear: Callable[[Thread, RpcMessage], None],
    line: Line | None,
    *,
    busy: bool,
) -> Thread:
    """New terms need a fresh load. That would end the work of a `busy` thread, so it waits."""
    if setup.outdated:
        setup = replace(setup, thread=None)
    loaded = server.threads.get(setup.thread or "")
    terms = await server.terms(setup, loaded)
    if loaded:
        if busy or loaded.terms.config == terms.config:
            return loaded
        await server.rpc.call("thread/unsubscribe", {"threadId": loaded.id})
    if setup.thread:
        thread = server.threads[setup.thread] = Thread(setup.thread, hear, terms)
        try:
            await _resume(server, thread, setup)
            await _enter_workspace(server, thread)
            await _recall_inputs(server, thread, oldest_input)
            return thread
        except RpcError as error:
            del server.threads[thread.id]
            log.warning("Replacing a thread that Codex cannot resume: %s", error)
    seed = await line.transcript() if line else ""
    own = {"dynamicTools": items.tools(setup.toolsets), "model": setup.model}
    opened = await server.rpc.call("thread/start", _params(server, setup, terms) | own)
    thread = Thread(opened["thread"]["id"], hear, terms, opened["model"], opened["reasoningEffort"])
    server.threads[thread.id], thread.seed = thread, seed
    await _enter_workspace(server, thread)
    return thread


def _params(server: Server, setup: Setup, terms: Terms) -> Json:
    return {
        "cwd": terms.opens_in,
        "developerInstructions": setup.instructions,
        "approvalPolicy": "on-request",
        "approvalsReviewer": "user",
        "config": terms.config | {"hooks.state": server.trust} | server.route,
    }


async def _enter_workspace(server: Server, thread: Thread) -> None:
    if (folder := str(thread.terms.workspace)) != thread.terms.opens_in:
        await server.rpc.call("thread/settings/update", {"threadId": thread.id, "cwd": folder})


async def _resume(server: Server, thread: Thread, setup: Setup) -> None:
    params = _params(server, setup, thread.terms) | {"threadId": thread.id, "excludeTurns": True}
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
