"""Tracks one `lastword chat` client on the bot's side, and decides when to process its lines."""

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

_POLL_S = 0.05


class RunningBot(Protocol):
    """The parts of the application that the terminal channel uses."""

    ready: asyncio.Event

    def is_idle(self, conversation: Address) -> bool: ...
    def is_asking(self, conversation: Address) -> bool: ...
    def admit(self, folder: Path | None) -> tuple[Path | None, list[str]]:
        """Return the workspace for a chat, with any warnings about it. Raises `LastwordError`."""


class TerminalSession:
    def __init__(self, connection: Connection, hello: Hello, bot: RunningBot) -> None:
        self.hello = hello
        self._connection = connection
        self._bot = bot
        self._lines: deque[str | None] = deque()
        self._receipts: deque[asyncio.Future[bool]] = deque()
        self._prompted = False
        self._stop_wanted = False
        self._stopped = False  # /stop has been sent since the last line
        self._ended = False

    def handle(self, packet: Packet) -> bool:
        """Process a packet from the client. Return False if the session should end."""
        match packet:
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
        """Ask the client to print a message, and return whether it confirmed that."""
        if self._ended:
            return False
        self._receipts.append(receipt := asyncio.Future[bool]())
        self._connection.send(Print(markdown, plain))
        self._prompted = False
        return await receipt

    def end(self) -> None:
        """Mark the session as ended, and fail the messages that still await confirmation."""
        self._ended = True
        for receipt in self._receipts:
            if not receipt.done():
                receipt.set_result(False)

    async def process_lines(self, accept: Callable[[str], Awaitable[None]]) -> None:
        """Pass each line to `accept`, until the input has ended and all of it is answered."""
        self._connection.send(Welcome())
        input_ended = False
        while not (input_ended and self._bot.is_idle(ADDRESS)):
            awaits_input = self._bot.is_idle(ADDRESS) or self._bot.is_asking(ADDRESS)
            unanswerable = input_ended and awaits_input and not self._stopped
            if self._stop_wanted or unanswerable:
                self._stop_wanted, self._stopped, self._prompted = False, True, False
                # The rest of a pipe must not start more work.
                input_ended |= not self.hello.interactive
                await accept("/stop")
            elif self._lines and not input_ended and (awaits_input or self.hello.interactive):
                # A person may type at any time. A line from a pipe waits until the bot is idle or
                # has asked a question.
                line = self._lines.popleft()
                input_ended, self._stopped, self._prompted = line is None, False, False
                await accept((line or "").strip())
            else:
                if awaits_input and self.hello.interactive and not (input_ended or self._prompted):
                    self._prompted = True
                    self._connection.send(Prompt())
                await asyncio.sleep(_POLL_S)
