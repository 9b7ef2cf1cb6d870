"""Sends and receives the messages between the bot and a worker, as JSON over a WebSocket."""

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

PING_INTERVAL_S = 1
SILENCE_TIMEOUT_S = 5
_CHUNK_BYTES = 32 << 10  # so that a large message on a slow link does not look like silence
_MAX_FRAME_BYTES = 64 << 20


class Transport:
    """One end of the connection, for use with `async with`.

    Each end pings while it is idle, so a peer that is silent for `SILENCE_TIMEOUT_S` is gone.
    """

    def __init__(self, socket: ClientWebSocketResponse | web.WebSocketResponse) -> None:
        self.timed_out = False
        self._socket = socket
        self._unsent: asyncio.Queue[bytes] = asyncio.Queue()

    async def __aenter__(self) -> Self:
        self._writing = asyncio.create_task(self._write())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writing.cancel()
        await asyncio.wait([self._writing])

    def send(self, body: Body, ref: str = "", agent: str = "") -> None:
        """Queue a message. Secrets are masked here, since the peer does not know this end's."""
        message = {**scrub_json(CODEC.dump(body)), "about": ref, "agent": agent}
        self._unsent.put_nowait(f"{json.dumps(message)}\n".encode())

    async def frames(self) -> AsyncGenerator[Frame, None]:
        """Yield the incoming messages in order, until the peer is gone."""
        line = bytearray()
        try:
            while (chunk := await self._socket.receive(SILENCE_TIMEOUT_S)).type is WSMsgType.BINARY:
                line += chunk.data
                if len(line) > _MAX_FRAME_BYTES:
                    raise ValueError("too long")
                if line.endswith(b"\n"):
                    message, line = json.loads(line), bytearray()
                    yield Frame(CODEC.load(message), str(message["about"]), str(message["agent"]))
        except TimeoutError:
            self.timed_out = True
        except (ValueError, KeyError, TypeError) as error:
            log.error("The far end sent what is not understood (%s).", type(error).__name__)
        except (OSError, ClientError):
            pass  # the peer disconnected while its ping was being answered

    async def _write(self) -> None:
        with suppress(OSError, ClientError):  # `frames` notices the disconnection too
            while True:
                try:
                    async with asyncio.timeout(PING_INTERVAL_S):
                        line = await self._unsent.get()
                except TimeoutError:
                    await self._socket.ping()
                    continue
                for start in range(0, len(line), _CHUNK_BYTES):
                    await self._socket.send_bytes(line[start : start + _CHUNK_BYTES])
