"""One `lastword chat`, at the bot's end of the socket. It decides when each line is taken."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Protocol

from ...runtime.types.messages import Address
from .protocol import (
    Connection,
    Hello,
    InputLine,
    Interrupt,
    Packet,
    Print,
    Printed,
    Prompt,
    Welcome,
)

NAME = "terminal"
ADDRESS = Address(NAME, "local")

LOOK_S = 0.05


class RunningBot(Protocol):
    ready: asyncio.Event

    def is_idle(self, conversation: Address) -> bool: ...
    def is_asking(self, conversation: Address) -> bool: ...
    def admit(self, folder: Path | None) -> tuple[Path, list[str]]:
        """The workspace, with any warnings about it. Raises `LastwordError`."""


class TerminalSession:
    def __init__(self, wire: Connection, hello: Hello, bot: RunningBot) -> None:
        self.hello = hello
        self._wire = wire
        self._bot = bot
        self._lines: deque[str | None] = deque()
        self._receipts: deque[asyncio.Future[bool]] = deque()
        self._prompted = False
        self._stop_wanted = False
        self._stopped = False
        self._over = False

    def hear(self, note: Packet) -> bool:
        """False if it is time to leave."""
        match note:
            case InputLine(text):
                self._lines.append(text)
            case Printed() if self._receipts:
                if not (receipt := self._receipts.popleft()).cancelled():
                    receipt.set_result(True)
            case Interrupt():
                if not self._bot.ready.is_set() or self._bot.is_idle(ADDRESS):
                    return False
                self._stop_wanted = True
        return True

    async def show(self, *, markdown: str = "", plain: str = "") -> bool:
        """Whether the client said that it has printed it."""
        if self._over:
            return False
        self._receipts.append(receipt := asyncio.Future[bool]())
        self._wire.send(Print(markdown, plain))
        self._prompted = False
        return await receipt

    def end(self) -> None:
        self._over = True
        for receipt in self._receipts:
            if not receipt.done():
                receipt.set_result(False)

    async def take_lines(self, take: Callable[[str], Awaitable[None]]) -> None:
        """Until the input has ended, and all of it has its last word."""
        self._wire.send(Welcome())
        ended = False
        while not (ended and self._bot.is_idle(ADDRESS)):
            quiet = self._bot.is_idle(ADDRESS) or self._bot.is_asking(ADDRESS)
            unanswerable = ended and quiet and not self._stopped
            if self._stop_wanted or unanswerable:
                self._stop_wanted, self._stopped, self._prompted = False, True, False
                ended |= not self.hello.typing  # the rest of a pipe must not start more work
                await take("/stop")
            elif self._lines and not ended and (quiet or self.hello.typing):
                # A person may type at any time. A pipe's line waits until a person would reply.
                line = self._lines.popleft()
                ended, self._stopped, self._prompted = line is None, False, False
                await take((line or "").strip())
            else:
                if quiet and self.hello.typing and not (ended or self._prompted):
                    self._prompted = True
                    self._wire.send(Prompt())
                await asyncio.sleep(LOOK_S)
