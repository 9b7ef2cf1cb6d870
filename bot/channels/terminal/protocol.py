"""The socket between a bot and `lastword chat`. Each line on it is one note, as JSON."""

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
    pid: int
    sender: str
    typing: bool  # a person, and not a pipe
    workspace: str | None  # None for the bot's own


@dataclass(frozen=True)
class InputLine:
    text: str | None  # None at the end of the input


@dataclass(frozen=True)
class Interrupt:
    pass


@dataclass(frozen=True)
class Printed:
    """The receipt for the oldest `Print` that has none."""


# From the bot


@dataclass(frozen=True)
class Welcome:
    """It takes lines from here on."""


@dataclass(frozen=True)
class Print:
    markdown: str
    plain: str  # on the lines below


@dataclass(frozen=True)
class Prompt:
    pass


@dataclass(frozen=True)
class Bye:
    error: str | None = None


Packet = Hello | InputLine | Interrupt | Printed | Welcome | Print | Prompt | Bye
_KINDS = {kind.__name__: kind for kind in Packet.__args__}


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def over(cls, connected: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=connected, limit=sys.maxsize))

    def send(self, note: Packet) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps([type(note).__name__, asdict(note)]).encode() + b"\n")

    async def notes(self) -> AsyncIterator[Packet]:
        """Until the other end has gone. Raises `LastwordError`."""
        with suppress(ConnectionError):
            while (line := await self._reader.readline()).endswith(b"\n"):
                try:
                    kind, fields = json.loads(line)
                    note = _KINDS[kind](**fields)
                except (ValueError, TypeError, KeyError):
                    raise LastwordError(
                        "The running bot and this chat are of different versions. Restart the bot."
                    ) from None
                yield note

    def close(self) -> None:
        self._writer.close()


def connect(path: Path) -> socket.socket | None:
    """None if no bot listens there."""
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
    """A name for the socket that is short enough, wherever its folder is."""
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
