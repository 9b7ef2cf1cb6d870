"""One connection to an MCP server: the handshake, its tool list, tool calls and notifications."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, NoReturn

import anyio
from anyio.abc import ObjectSendStream
from mcp import ClientSession, types
from mcp.shared.exceptions import SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from ..utils import safe_json
from ..utils.clock import Clock
from ..utils.secrets import scrub, scrub_json
from . import tools

if TYPE_CHECKING:
    from mcp.client._transport import ReadStream, TransportStreams

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT_S = 60  # long enough for `npx` to fetch the server; also for tools/list
CALL_TIMEOUT_S = 240
LOG_CHARS = 8192
_PUSH_METHODS = ("notifications/claude/channel", "notifications/channel")
_TEXT_KEYS = ("content", "message", "text")


@dataclass(frozen=True, slots=True)
class Push:
    """A notification from an MCP server that is meant for the model."""

    text: str
    meta: Mapping[str, Any]


class McpConnection:
    """An MCP client session, which reports pushes and tool lists through its callbacks."""

    def __init__(
        self,
        name: str,
        on_push: Callable[[Push], Awaitable[None]],
        on_listing: Callable[[tools.Listing], None],
        clock: Clock,
    ) -> None:
        self._clock = clock
        self._name = name
        self._on_push = on_push
        self._on_listing = on_listing
        self._session: ClientSession | None = None
        self._stale = asyncio.Event()  # the tools must be listed again

    @property
    def up(self) -> bool:
        return self._session is not None

    async def run(self, transport: AbstractAsyncContextManager["TransportStreams"]) -> None:
        """Connect, and serve the connection until it breaks. This never returns normally."""
        to_session, session_input = anyio.create_memory_object_stream[SessionMessage | Exception]()
        client_info = types.Implementation(name="lastword", version=version("lastword"))
        with to_session, session_input:
            async with transport as (read, write), anyio.create_task_group() as tasks:
                tasks.start_soon(self._route_messages, read, to_session)
                requests: JSONRPCDispatcher[Any] = JSONRPCDispatcher(session_input, write)
                async with ClientSession(
                    dispatcher=requests, client_info=client_info, validate_tool_results=False
                ) as session:
                    await self._serve(session, requests)

    async def call(self, tool: str, arguments: dict[str, Any]) -> Mapping[str, Any]:
        """Call a tool while the connection is `up`. Raise `TimeoutError` or the SDK's errors."""
        assert self._session
        try:
            async with self._clock.timeout(CALL_TIMEOUT_S):
                reply = await self._session.call_tool(tool, arguments)
            return reply.model_dump(mode="json", by_alias=True, exclude_none=True)
        except SessionNotFoundError:
            self._stale.set()  # listing the tools will fail too, and end this connection
            raise

    async def _serve(self, session: ClientSession, requests: JSONRPCDispatcher[Any]) -> NoReturn:
        # The 2026 protocol's `server/discover` opens no session, so the server could not push.
        async with self._clock.timeout(HANDSHAKE_TIMEOUT_S):
            server = await session.initialize()
        try:
            while True:
                self._stale.clear()
                listed = await self._list_tools(requests) if server.capabilities.tools else []
                self._session = session
                self._on_listing(tools.listing(self._name, server.instructions, listed))
                await self._stale.wait()
        finally:
            self._session = None

    async def _list_tools(self, requests: JSONRPCDispatcher[Any]) -> list[tools.ToolEntry]:
        """Fetch the server's tools, and skip any that is invalid.

        The SDK's `list_tools` would reject the whole list because of one invalid tool.
        """
        listed: list[tools.ToolEntry] = []
        remaining, params = tools.MAX_TOOLS, None
        async with self._clock.timeout(HANDSHAKE_TIMEOUT_S):
            while remaining > 0:  # a cursor may lead in a circle
                page = await requests.send_raw_request("tools/list", params)
                if not isinstance(found := page.get("tools"), list):
                    raise ConnectionError("its answer to tools/list holds no list of tools")
                listed += tools.entries(self._name, found[:remaining])
                remaining -= len(found) or 1
                if remaining >= 0 and not page.get("nextCursor"):
                    return listed
                params = {"cursor": page.get("nextCursor")}
        log.warning(
            "Source %s: all after its first %d tools are left out.", self._name, tools.MAX_TOOLS
        )
        return listed

    async def _route_messages(
        self,
        read: "ReadStream[SessionMessage | Exception]",
        to_session: ObjectSendStream[SessionMessage | Exception],
    ) -> NoReturn:
        """Handle notifications here, and pass all other messages to the SDK's session.

        The SDK's own queue would drop and reorder notifications.
        """
        async for received in read:
            item = (
                _repair_surrogates(received) if isinstance(received, ValidationError) else received
            )
            message = item.message if isinstance(item, SessionMessage) else None
            if isinstance(item, ValidationError):
                log.warning("Source %s sent something that is no MCP message.", self._name)
            elif not isinstance(message, types.JSONRPCNotification):
                await to_session.send(item)
            elif push := read_push(message.method, message.params or {}):
                await self._on_push(push)
            elif message.method == "notifications/tools/list_changed":
                self._stale.set()
            elif message.method == "notifications/message":
                text = scrub(str((message.params or {}).get("data")))
                log.info("Source %s: %s", self._name, text[:LOG_CHARS])
        raise ConnectionError("it closed the connection")


def _repair_surrogates(error: ValidationError) -> SessionMessage | Exception:
    """Parse a message that the SDK refused for holding half an emoji, as JavaScript can send.

    Return the original error if the message is invalid for another reason.
    """
    try:
        text = error.errors()[0]["input"]
        message = scrub_json(safe_json.loads(text.encode())) if isinstance(text, str) else None
        return SessionMessage(types.jsonrpc_message_adapter.validate_python(message, by_name=False))
    except ValueError:
        return error


def read_push(method: str, params: Mapping[str, Any]) -> Push | None:
    """Return the content of a notification if it is meant for the model, or else None."""
    if method in _PUSH_METHODS:
        return _parse_push(params)
    data = params.get("data")
    if method == "notifications/message" and isinstance(data, dict):
        return _parse_push(data) if data.get("to_session") is True else None
    return None


def _parse_push(payload: Mapping[str, Any]) -> Push:
    fields = {key: value for key, value in payload.items() if key not in ("to_session", "_meta")}
    meta = fields.pop("meta") if isinstance(fields.get("meta"), dict) else {}
    key = next((key for key in _TEXT_KEYS if key in fields), None)
    content = fields.pop(key) if key else fields
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    # Some servers put ids such as `msgId` beside the text.
    return Push(text, {**fields, **meta})
