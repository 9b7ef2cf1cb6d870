"""Connects to an MCP server over streamable HTTP."""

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
    event_streams: list[httpx2.Response] = []  # holds only the latest one
    too_large = asyncio.Event()
    has_succeeded = False

    async def on_response(response: httpx2.Response) -> None:
        nonlocal has_succeeded
        if response.request.method == "GET" and response.is_success:
            event_streams[:] = [response]
        elif response.request.method == "POST" and response.status_code in (401, 403):
            raise PermissionError(f"HTTP {response.status_code}: check the source's headers")
        elif response.request.method == "POST" and response.is_error and not has_succeeded:
            raise ConnectionError(f"HTTP {response.status_code}: check the source's url")
        has_succeeded |= response.is_success
        response.stream = _LimitedBody(response, too_large)
        response.headers.pop("content-encoding", None)  # `_LimitedBody` has decoded it

    async def watch_event_stream() -> None:
        # The SDK gives up on the stream silently, and no notification would ever arrive again.
        while True:
            closed = [stream for stream in event_streams if stream.is_closed]
            if await clock.wait(REOPEN_S, too_large):
                raise framing.MessageTooLarge
            if closed and closed == event_streams:
                raise ConnectionError("its event stream ended")

    timeout = httpx2.Timeout(30, read=300)
    hooks = {"response": [on_response]}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=timeout, event_hooks=hooks) as http,
        streamable_http_client(
            url, http_client=http, max_sse_event_size=framing.MAX_MESSAGE_BYTES
        ) as streams,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(watch_event_stream)
        yield streams
        tasks.cancel_scope.cancel()


class _LimitedBody(httpx2.AsyncByteStream):
    """A response body that enforces the message limits. It counts bytes after decompression."""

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
            async for frame in framing.frames(chunks, by_line=kind.startswith("text/event-stream")):
                yield frame
        except framing.MessageTooLarge:
            self._too_large.set()  # the SDK swallows the errors of an event stream
            raise

    async def aclose(self) -> None:
        await self._original.aclose()
