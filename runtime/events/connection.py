"""One connection to an MCP server, from the handshake until it breaks."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NoReturn

import anyio
from anyio.abc import ObjectSendStream
from mcp import ClientSession, types
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from runtime.events import pushes, tools
from runtime.support.secrets import scrub_json

if TYPE_CHECKING:
    from mcp.client._transport import ReadStream, TransportStreams

log = logging.getLogger(__name__)

ANSWER_S = 60  # for the handshake, which may wait for `npx` to fetch the server
CALL_S = 240


class Connection:
    def __init__(
        self,
        name: str,
        on_push: Callable[[pushes.Push], Awaitable[None]],
        on_listing: Callable[[tools.Listing], None],
    ) -> None:
        self._name = name
        self._on_push = on_push
        self._on_listing = on_listing
        self._session: ClientSession | None = None
        self._stale = asyncio.Event()  # the tools must be listed again

    @property
    def up(self) -> bool:
        return self._session is not None

    async def run(self, transport: AbstractAsyncContextManager["TransportStreams"]) -> None:
        """Ends only by raising."""
        to_session, rest = anyio.create_memory_object_stream[SessionMessage | Exception]()
        us = types.Implementation(name="lastword", version=version("lastword"))
        with to_session, rest:
            async with transport as (read, write), anyio.create_task_group() as tasks:
                tasks.start_soon(self._sort, read, to_session)
                async with ClientSession(
                    rest, write, ANSWER_S, client_info=us, validate_tool_results=False
                ) as session:
                    await self._serve(session)

    async def call(self, tool: str, arguments: dict[str, Any]) -> Mapping[str, Any]:
        """Only while `up`. Raises what the SDK raises."""
        assert self._session
        try:
            return _json(await self._session.call_tool(tool, arguments, CALL_S))
        except SessionNotFoundError:
            self._stale.set()  # the listing fails likewise, which ends this connection
            raise

    async def _serve(self, session: ClientSession) -> NoReturn:
        # Not the 2026 protocol's `server/discover`: without a session a server cannot push.
        server = await session.initialize()
        try:
            while True:
                self._stale.clear()
                listed = await _list_tools(session) if server.capabilities.tools else []
                self._session = session
                self._on_listing(tools.listing(server.instructions, listed))
                await self._stale.wait()
        finally:
            self._session = None

    async def _sort(
        self,
        read: "ReadStream[SessionMessage | Exception]",
        to_session: ObjectSendStream[SessionMessage | Exception],
    ) -> NoReturn:
        """Takes notifications ahead of the SDK's own queue, which drops and reorders them."""
        async for received in read:
            item = _mended(received) if isinstance(received, ValidationError) else received
            message = item.message if isinstance(item, SessionMessage) else None
            if not isinstance(message, types.JSONRPCNotification):
                await to_session.send(item)
            elif push := pushes.read(message.method, message.params or {}):
                await self._on_push(push)
            elif message.method == "notifications/tools/list_changed":
                self._stale.set()
            elif message.method == "notifications/message":
                log.info("Source %s: %s", self._name, (message.params or {}).get("data"))
        raise ConnectionError("it closed the connection")


def _mended(error: ValidationError) -> SessionMessage | Exception:
    """JavaScript cuts emoji in half, and the SDK refuses the whole message that holds one."""
    try:
        message = scrub_json(json.loads(error.errors()[0]["input"]))
        return SessionMessage(types.JSONRPCNotification.model_validate(message))
    except (ValueError, TypeError):
        return error


async def _list_tools(session: ClientSession) -> list[Mapping[str, Any]]:
    listed: list[Mapping[str, Any]] = []
    params = None
    with anyio.fail_after(ANSWER_S):  # a cursor may lead in a circle
        while True:
            page = await session.list_tools(params=params)
            listed += map(_json, page.tools)
            if not page.next_cursor:
                return listed
            params = types.PaginatedRequestParams(cursor=page.next_cursor)


def _json(value: types.Tool | types.CallToolResult) -> Mapping[str, Any]:
    return value.model_dump(mode="json", by_alias=True, exclude_none=True)
