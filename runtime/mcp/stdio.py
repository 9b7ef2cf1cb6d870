"""Runs an MCP server as a child process, and talks to it over stdin and stdout.

The SDK's own stdio transport is not used, because it reads lines of any length.
"""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, TextIO

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream, Process
from mcp import types
from mcp.os.posix.utilities import terminate_posix_process_tree
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from ..utils.clock import Clock
from . import framing

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

log = logging.getLogger(__name__)

EXIT_TIMEOUT_S = 2.0  # after its input has ended, and again after SIGTERM


@asynccontextmanager
async def connect(
    name: str, command: Sequence[str], env: Mapping[str, str], folder: str | None, clock: Clock
) -> AsyncIterator["TransportStreams"]:
    received, read = anyio.create_memory_object_stream[SessionMessage | Exception]()
    write, outgoing = anyio.create_memory_object_stream[SessionMessage]()
    async with received, read, write, outgoing, _log_pipe(name) as stderr:
        process = await anyio.open_process(
            command, env=env, cwd=folder, stderr=stderr, start_new_session=True
        )
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_read_messages, process, received)
                tasks.start_soon(_write_messages, process, outgoing)
                yield read, write
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await _stop(process, clock)


async def _read_messages(
    process: Process, received: ObjectSendStream[SessionMessage | Exception]
) -> None:
    assert process.stdout
    async with received:
        async for line in framing.frames(process.stdout, by_line=True):
            if text := line.decode(errors="replace").strip():
                await received.send(_parse(text))


def _parse(text: str) -> SessionMessage | Exception:
    try:
        return SessionMessage(types.jsonrpc_message_adapter.validate_json(text, by_name=False))
    except ValidationError as error:
        return error


async def _write_messages(process: Process, outgoing: ObjectReceiveStream[SessionMessage]) -> None:
    assert process.stdin
    async for item in outgoing:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
        try:
            await process.stdin.send(line.encode())
        except (anyio.BrokenResourceError, anyio.ClosedResourceError):
            raise ConnectionError("it closed the connection") from None


async def _stop(process: Process, clock: Clock) -> None:
    """Stop the server as MCP specifies: close its input, then send SIGTERM, then SIGKILL."""
    assert process.stdin
    assert process.stdout
    with suppress(TimeoutError):
        async with clock.timeout(EXIT_TIMEOUT_S):
            await process.stdin.aclose()
            async for _ in process.stdout:  # it cannot exit while it is blocked on a full pipe
                pass
            await process.wait()
    if process.returncode is None:
        await terminate_posix_process_tree(process, EXIT_TIMEOUT_S)
    with suppress(TimeoutError):
        async with clock.timeout(EXIT_TIMEOUT_S):
            await process.aclose()


@asynccontextmanager
async def _log_pipe(name: str) -> AsyncIterator[TextIO]:
    """Yield a pipe for the server's stderr. Its lines go to the bot's log, which masks secrets."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as source, os.fdopen(write_end, "w") as sink:
        loop = asyncio.get_running_loop()
        pipe, _ = await loop.connect_read_pipe(lambda: _LineLogger(name), source)
        try:
            yield sink
        finally:
            pipe.close()


class _LineLogger(asyncio.Protocol):
    def __init__(self, name: str) -> None:
        self._name = name
        self._rest = b""

    def data_received(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[:8192]
        for line in filter(bytes.strip, lines):
            log.info("Source %s: %s", self._name, line.decode(errors="replace").rstrip())

    def connection_lost(self, exc: Exception | None) -> None:
        self.data_received(b"\n")
