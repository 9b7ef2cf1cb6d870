"""Deletes threads from Codex's home, with the traces that they leave in its databases."""

import asyncio
from collections.abc import Collection, Iterable
from pathlib import Path

from ...utils.errors import LastwordError
from ...utils.text import one_line_error
from ...utils.vacuum import vacuum
from ..process import ProcessExited, RpcError
from . import history, methods
from .schema import Json
from .server import AppServer

# Codex logs each tool's result with no thread id, so nothing says whose it is. Deleting a thread
# makes Codex write out the log lines that it has buffered.
_DELETE_UNASSIGNED_LOGS = "DELETE FROM logs WHERE thread_id IS NULL"
_NO_SUCH_THREAD = "no rollout found"


async def delete_threads(
    server: AppServer, threads: Collection[str], databases: Iterable[Path]
) -> None:
    """Delete the threads, and then rewrite the databases. Raises `LastwordError`.

    Codex deletes a thread's file, rows and logs, and its sub-agents' too. But the text stays in the
    free pages and the write-ahead logs of its databases.
    """
    try:
        for thread in (*await _reviewers(server, threads), *threads):
            await _delete(server, thread)
    except ProcessExited:
        raise LastwordError("Codex exited while it was deleting a thread.") from None
    except RpcError as error:
        raise LastwordError(f"Codex cannot delete a thread: {one_line_error(str(error))}") from None
    for database in databases:
        first = _DELETE_UNASSIGNED_LOGS if database.name.startswith("logs_") else ""
        await asyncio.to_thread(vacuum, database, first=first)


async def _delete(server: AppServer, thread: str) -> None:
    server.threads.pop(thread, None)
    try:
        await server.rpc.call("thread/delete", {"threadId": thread})
    except RpcError as error:
        if _NO_SUCH_THREAD not in str(error):
            raise


async def _reviewers(server: AppServer, parents: Collection[str]) -> list[str]:
    """Return the threads of these threads' reviews, which Codex does not delete with them."""
    request: Json = {"sourceKinds": ["subAgentReview"], "modelProviders": [], "limit": 100}
    request["useStateDbOnly"] = True  # Otherwise Codex would read every thread's file.
    found: list[str] = []
    while True:
        page = await server.rpc.call(methods.THREAD_LIST, request)
        for thread in page["data"]:  # The list does not name a reviewer's parent.
            if await asyncio.to_thread(history.parent_thread, Path(thread["path"])) in parents:
                found.append(thread["id"])
        if not page["nextCursor"]:
            return found
        request["cursor"] = page["nextCursor"]
