"""Compacts a Codex thread, which replaces its history with a summary."""

import asyncio
import logging
from functools import partial
from pathlib import Path
from typing import Any

from ...types.agent import AgentError, Setup, Usage
from ...utils.clock import Clock
from ..process import ProcessExited, RpcError
from . import auth, errors, history, history_repair, methods, schema
from .server import AppServer, CodexThread
from .threads import ThreadLoader

log = logging.getLogger(__name__)

_INTERRUPT_ATTEMPTS = 20


async def compact(
    threads: ThreadLoader, thread: CodexThread, setup: Setup, clock: Clock
) -> CodexThread:
    """Compact a thread, and return it or the repaired copy that took its place.

    Raises `AgentError`.
    """
    if not (error := await _compact(threads.server, thread, clock)):
        return thread
    async for candidate in history_repair.candidates(
        threads, thread, setup, error, None, has_responded=False
    ):
        if not await _compact(threads.server, candidate, clock):
            candidate.seed = ""
            return candidate
        threads.discard(candidate)
    raise AgentError(errors.failure(error).detail)


async def read_usage(server: AppServer, thread: CodexThread, turn: str) -> Usage | None:
    """Return what the turn's last compaction cost, from the thread's file."""
    try:
        found = await server.rpc.call(methods.THREAD_READ, {"threadId": thread.id})
        file = Path(found["thread"]["path"])
        return await asyncio.to_thread(history.compaction_usage, file, turn)
    except (ProcessExited, RpcError, OSError) as error:
        log.warning("A compaction's tokens are not counted: %r", error)
        return None


async def _compact(server: AppServer, thread: CodexThread, clock: Clock) -> schema.TurnError | None:
    """Compact a thread, retrying during a login change. Return the error if that fails."""
    for retry in range(1, auth.LOGIN_CHANGE_RETRIES + 1):
        error = await _try_once(server, thread)
        if not (error and auth.is_login_change_error(error["message"])):
            return error
        await clock.wait(auth.login_change_wait_s(retry))
    return await _try_once(server, thread)


async def _try_once(server: AppServer, thread: CodexThread) -> schema.TurnError | None:
    """Start a compaction and wait for it to end. If this is cancelled, interrupt it."""
    done = thread.next_ending = asyncio.Future[schema.Turn]()
    ends: list[asyncio.Future[Any]] = [done, server.reading]
    ended = partial(asyncio.wait, ends, return_when=asyncio.FIRST_COMPLETED)
    try:
        await server.rpc.call("thread/compact/start", {"threadId": thread.id})
        await ended()
    finally:
        for _ in range(_INTERRUPT_ATTEMPTS):  # Codex refuses an interrupt that comes too early.
            if not any(end.done() for end in ends):
                server.rpc.call_nowait(
                    "turn/interrupt", {"threadId": thread.id, "turnId": thread.active}
                )
                await ended(timeout=0.1)
    if not done.done():
        raise ProcessExited
    return done.result()["error"]
