"""Frames over a WebSocket, in order and without secrets. A far end that falls silent is gone."""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Self

from aiohttp import ClientError, ClientWebSocketResponse, WSMsgType, web

from ..utils.secrets import scrub_json
from .messages import CODEC, Body, Frame

log = logging.getLogger(__name__)

PING_S = 1
SILENT_S = 5
_PIECE_BYTES = 32 << 10  # so that a picture on a slow line is not taken for silence
_FRAME_BYTES = 64 << 20


class Transport:
    """Use it with `async with`."""

    def __init__(self, socket: ClientWebSocketResponse | web.WebSocketResponse) -> None:
        self.fell_silent = False
        self._socket = socket
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()

    async def __aenter__(self) -> Self:
        self._writing = asyncio.create_task(self._write())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writing.cancel()
        await asyncio.wait([self._writing])

    def send(self, body: Body, about: str = "", agent: str = "") -> None:
        """Each end masks the secrets that only it knows."""
        message = {**scrub_json(CODEC.dump(body)), "about": about, "agent": agent}
        self._unsent.put_nowait(f"{json.dumps(message)}\n".encode())

    async def frames(self) -> AsyncGenerator[Frame, None]:
        """Until the far end has gone."""
        line = bytearray()
        try:
            while (piece := await self._socket.receive(SILENT_S)).type is WSMsgType.BINARY:
                line += piece.data
                if len(line) > _FRAME_BYTES:
                    raise ValueError("too long")
                if line.endswith(b"\n"):
                    message, line = json.loads(line), bytearray()
                    yield Frame(CODEC.load(message), str(message["about"]), str(message["agent"]))
        except TimeoutError:
            self.fell_silent = True
        except (ValueError, KeyError, TypeError) as error:
            log.error("The far end sent what is not understood (%s).", type(error).__name__)
        except (OSError, ClientError):
            pass  # it went as a ping was being answered

    async def _write(self) -> None:
        with suppress(OSError, ClientError):  # the reader finds out too
            while True:
                try:
                    async with asyncio.timeout(PING_S):
                        line = await self._unsent.get()
                except TimeoutError:
                    await self._socket.ping()
                    continue
                for at in range(0, len(line), _PIECE_BYTES):
                    await self._socket.send_bytes(line[at : at + _PIECE_BYTES])
