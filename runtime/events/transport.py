"""Reaches an MCP server, as a child process or over streamable HTTP."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TYPE_CHECKING, TextIO

import anyio
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from runtime.support.options import SourceOptions

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

log = logging.getLogger(__name__)

MESSAGE_BYTES = 32 * 1024 * 1024  # a tool's result may hold images
REOPEN_S = 2.0  # the SDK reopens a broken event stream after 1 s


def connect(
    name: str, options: SourceOptions, env: Mapping[str, str]
) -> AbstractAsyncContextManager["TransportStreams"]:
    if options.command:
        own = {key: value.get_secret_value() for key, value in options.env.items()}
        command = os.path.expanduser(options.command)  # noqa: PTH111 (Path would drop a "./")
        server = StdioServerParameters(command=command, args=list(options.args), env={**env, **own})
        return _child(name, server)
    headers = {key: value.get_secret_value() for key, value in options.headers.items()}
    return _remote(str(options.url), headers)


@asynccontextmanager
async def _child(name: str, server: StdioServerParameters) -> AsyncIterator["TransportStreams"]:
    async with _log_pipe(name) as stderr, stdio_client(server, stderr) as streams:
        yield streams


@asynccontextmanager
async def _log_pipe(name: str) -> AsyncIterator[TextIO]:
    """What is written here goes through our log, which masks secrets."""
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as source, os.fdopen(write_end, "w") as sink:
        loop = asyncio.get_running_loop()
        pipe, _ = await loop.connect_read_pipe(lambda: _Lines(name), source)
        try:
            yield sink
        finally:
            pipe.close()


class _Lines(asyncio.Protocol):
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


@asynccontextmanager
async def _remote(url: str, headers: Mapping[str, str]) -> AsyncIterator["TransportStreams"]:
    opened: list[httpx2.Response] = []  # the latest stream of pushes

    reached = False

    async def note(response: httpx2.Response) -> None:
        nonlocal reached
        if response.request.method == "GET" and response.is_success:
            opened[:] = [response]
        elif response.request.method == "POST" and response.status_code in (401, 403):
            raise PermissionError(f"HTTP {response.status_code}: check the source's headers")
        elif response.request.method == "POST" and response.is_error and not reached:
            raise ConnectionError(f"HTTP {response.status_code}: check the source's url")
        reached |= response.is_success

    async def watch() -> None:
        # When the SDK gives that stream up it tells nobody, and the source would stay deaf.
        while True:
            closed = [stream for stream in opened if stream.is_closed]
            await asyncio.sleep(REOPEN_S)
            if closed and closed == opened:
                raise ConnectionError("its event stream ended")

    timeout = httpx2.Timeout(30, read=300)
    hooks = {"response": [note]}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks=hooks) as http,
        streamable_http_client(url, http_client=http, max_sse_event_size=MESSAGE_BYTES) as streams,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(watch)
        yield streams
        tasks.cancel_scope.cancel()
