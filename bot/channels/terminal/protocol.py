"""Defines the protocol between a bot and `lastword chat`: one JSON packet a line, on a socket."""

import asyncio
import json
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from ...runtime.utils.errors import LastwordError

_PATH_BYTES = 100  # a socket's path ends at 108 bytes on Linux, and at 104 on macOS


# From the client


@dataclass(frozen=True)
class Hello:
    """Introduces the client. It is the first packet on a connection."""

    pid: int
    sender: str
    interactive: bool  # the input comes from a person, and not from a pipe
    workspace: str | None  # None means the bot's default workspace


@dataclass(frozen=True)
class InputLine:
    """Carries one line of the client's standard input."""

    text: str | None  # None at the end of the input


@dataclass(frozen=True)
class Interrupt:
    """Reports that the person pressed Ctrl-C."""


@dataclass(frozen=True)
class Printed:
    """Acknowledges the oldest `Print` that has not been acknowledged yet."""


# From the bot


@dataclass(frozen=True)
class Welcome:
    """Tells the client that it may start to send lines."""


@dataclass(frozen=True)
class Print:
    """Asks the client to print a message."""

    markdown: str
    plain: str  # printed below the Markdown


@dataclass(frozen=True)
class Prompt:
    """Asks the client to show its input prompt."""


@dataclass(frozen=True)
class Bye:
    """Ends the chat, with an error to show if something went wrong."""

    error: str | None = None


Packet = Hello | InputLine | Interrupt | Printed | Welcome | Print | Prompt | Bye
_KINDS = {kind.__name__: kind for kind in Packet.__args__}


class Connection:
    """Sends and receives packets on one connected socket."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, connected: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=connected, limit=sys.maxsize))

    def send(self, packet: Packet) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps([type(packet).__name__, asdict(packet)]).encode() + b"\n")

    async def packets(self) -> AsyncIterator[Packet]:
        """Yield packets until the other end disconnects.

        Raises `LastwordError` for an unknown one.
        """
        with suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                try:
                    kind, fields = json.loads(line)
                    packet = _KINDS[kind](**fields)
                except (ValueError, TypeError, KeyError):
                    raise LastwordError(
                        "The running bot and this chat are of different versions. Restart the bot."
                    ) from None
                yield packet

    def close(self) -> None:
        self._writer.close()


def connect(path: Path) -> socket.socket | None:
    """Connect to the bot's socket, or return None if no bot is listening on it."""
    client = socket.socket(socket.AF_UNIX)
    try:
        with short_name(path) as name:
            client.connect(name)
    except OSError:  # a bot that crashed leaves its socket behind
        client.close()
        return None
    return client


@contextmanager
def short_name(path: Path) -> Iterator[str]:
    """Provide a name for the socket that fits the system's length limit, however long `path` is."""
    with ExitStack() as stack:
        if len(os.fsencode(path)) <= _PATH_BYTES:
            folder = path.parent
        elif sys.platform == "linux":
            stack.callback(os.close, descriptor := os.open(path.parent, os.O_DIRECTORY))
            folder = Path(f"/proc/self/fd/{descriptor}")
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")), "home")
            folder.symlink_to(path.parent)
        yield str(folder / path.name)
