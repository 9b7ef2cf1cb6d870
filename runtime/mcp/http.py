"""An MCP server on streamable HTTP."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import anyio
import httpx2
from mcp.client.streamable_http import streamable_http_client

from ..utils.clock import Clock
from . import framing

if TYPE_CHECKING:
    from mcp.client._transport import TransportStreams

REOPEN_S = 2.0  # the SDK reopens a broken event stream after 1 s


@asynccontextmanager
async def connect(
    url: str, headers: Mapping[str, str], clock: Clock
) -> AsyncIterator["TransportStreams"]:
    opened: list[httpx2.Response] = []  # the latest stream of pushes
    too_large = asyncio.Event()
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
        response.stream = _Body(response, too_large)
        response.headers.pop("content-encoding", None)  # `_Body` has decoded it

    async def watch() -> None:
        # When the SDK gives that stream up it tells nobody, and the source would stay deaf.
        while True:
            closed = [stream for stream in opened if stream.is_closed]
            if await clock.wait(REOPEN_S, too_large):
                raise framing.TooLarge
            if closed and closed == opened:
                raise ConnectionError("its event stream ended")

    timeout = httpx2.Timeout(30, read=300)
    hooks = {"response": [note]}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks=hooks) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=framing.MESSAGE_BYTES
        ) as streams,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(watch)
        yield streams
        tasks.cancel_scope.cancel()


class _Body(httpx2.AsyncByteStream):
    """A response's body within the limits. It counts after decompression."""

    def __init__(self, response: httpx2.Response, too_large: asyncio.Event) -> None:
        self._original = httpx2.Response(
            response.status_code,
            headers=response.headers.raw,
            stream=response.stream,
            request=response.request,
        )
        self._too_large = too_large

    async def __aiter__(self) -> AsyncIterator[bytes]:
        kind = self._original.headers.get("content-type", "").lower()
        chunks = self._original.aiter_bytes()
        try:
            async for piece in framing.pieces(chunks, by_line=kind.startswith("text/event-stream")):
                yield piece
        except framing.TooLarge:
            self._too_large.set()  # the SDK swallows the errors of an event stream
            raise

    async def aclose(self) -> None:
        await self._original.aclose()
