"""Provides the local HTTP server that the kit's fake services are built on."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NoReturn, Self, TypeVar

from aiohttp import web

from .sync import PATIENCE_S, ChangeNotifier

T = TypeVar("T")


class LoopbackServer(ABC):
    """An HTTP server on a free port of 127.0.0.1. Use `async with`, or `start` and `close`."""

    max_body_bytes = 256 << 20

    def __init__(self) -> None:
        self.changes = ChangeNotifier()
        self._socket = _bind(0)
        self.port: int = self._socket.getsockname()[1]
        self._runner: web.AppRunner | None = None

    @abstractmethod
    async def _serve(self, request: web.Request) -> web.StreamResponse: ...

    async def start(self) -> Self:
        app = web.Application(client_max_size=self.max_body_bytes)
        app.router.add_route("*", "/{path:.*}", self._serve)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket).start()
        return self

    async def close(self) -> None:
        await self._stop_listening()
        self._socket.close()

    async def __aenter__(self) -> Self:
        return await self.start()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def until(
        self, condition: Callable[[], T | None], timeout: float | None = PATIENCE_S
    ) -> T:
        """Wait for `condition` to return a true value, checking whenever this server changes."""
        return await self.changes.until(condition, timeout)

    async def _stop_listening(self) -> None:
        """Drop every connection, but keep the port bound so that no other test gets it."""
        runner, self._runner = self._runner, None
        if runner is None or runner.server is None:
            return
        for site in runner.sites:
            await site.stop()
        self._socket = _bind(self.port)
        # A newly accepted connection is listed only after two iterations of the event loop.
        for _ in range(3):
            await asyncio.sleep(0)
        for connection in runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()


def drop(request: web.Request) -> NoReturn:
    """Close the request's connection without sending or finishing the response."""
    if request.transport:
        request.transport.close()
    raise asyncio.CancelledError


def _bind(port: int) -> socket.socket:
    # asyncio turns Nagle's algorithm off only on sockets that name their protocol.
    sock = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    sock.bind(("127.0.0.1", port))
    return sock
