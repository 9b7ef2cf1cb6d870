"""The terminal's intake: each line of standard input is a message, a command or an answer."""

import asyncio
import os
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

from runtime.protocols.messages import Inbound, Kind
from runtime.support.home import Home
from runtime.support.secrets import scrub

from ...additions import Additions
from ...app import App
from ...settings import Settings
from .channel import ADDRESS, NAME, TerminalChannel

LOOK_S = 0.05
PASTE_S = 0.05  # lines that come this close together make one turn


class Terminal(TerminalChannel):
    """With the app behind it. Nothing that belongs to the other channels is started."""

    def __init__(
        self, settings: Settings, home: Home, additions: Additions, env: Mapping[str, str]
    ) -> None:
        super().__init__()
        off = {"telegram", "http", "sources", "schedules"}
        kept = Settings.model_construct(**{key: value for key, value in settings if key not in off})
        self.app = App(kept, home, [self], additions, env=env)
        self._workspace = settings.agent.workspace
        self._sender = env.get("USER") or "you"
        self._typing = sys.stdin.isatty()
        self._lines: asyncio.Queue[str | None] = asyncio.Queue()
        self._stopping: asyncio.Task[None] | None = None

    def interrupt(self) -> None:
        """Ctrl-C stops the work under way. With none, or a second time, it leaves."""
        self.answered()
        self.show("")
        if self._stopping or not self.app.ready.is_set() or self.app.engine.idle:
            self.app.stop()
            return
        self._stopping = asyncio.create_task(self._take("/stop"))
        if not self._typing:  # the rest of a pipe must not start more work
            while not self._lines.empty():
                self._lines.get_nowait()
            self._lines.put_nowait(None)

    async def run(self) -> None:
        await self.app.ready.wait()
        if self._typing:
            self.show(
                f"Working in {self._workspace}. /help lists the commands.\n"
                "Ctrl-C stops the work under way, and Ctrl-D leaves."
            )
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._read, args=[loop], daemon=True).start()
        while (line := await self._next_line()) is not None:
            await self._take(line.strip())
        await self._quiet()
        if self.app.engine.asking and not self._stopping:  # nobody is left to answer
            await self._take("/stop")
        while not self.app.engine.idle:
            await asyncio.sleep(LOOK_S)
        self.app.stop()
        await super().run()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not `sys.stdin`: Python cannot exit while a thread holds that one's lock.
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError), open(0, errors="replace", closefd=False) as lines:
                for line in lines:
                    loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._lines.put_nowait, None)

    async def _next_line(self) -> str | None:
        """A person may type at any time. A pipe's next line waits until a person would reply."""
        if not self._typing:
            await self._quiet()
            return await self._lines.get()
        while self._lines.empty():
            if self._is_quiet():
                self._stopping = None
                self.prompt()
            await asyncio.sleep(LOOK_S)
        self.answered()
        if (line := self._lines.get_nowait()) is None:
            self.show("")
        return line

    def _is_quiet(self) -> bool:
        return self.app.engine.idle or self.app.engine.asking

    async def _quiet(self) -> None:
        while not self._is_quiet():
            await asyncio.sleep(LOOK_S)

    async def _take(self, line: str) -> None:
        if not line:
            return
        kind, text, message_id = Kind.MESSAGE, scrub(line), next(self.ids)
        if choice := self.choice(line):
            kind, text, message_id = Kind.PRESS, choice.data, choice.message_id
            self.withdraw(message_id)
        elif line.startswith("/") and self.host and line.split()[0][1:] in self.host.commands:
            kind, text = Kind.COMMAND, text[1:]
        elif self.app.engine.idle:
            self.withdraw()  # the conversation has moved on from an earlier offer
        inbound = Inbound(
            f"{NAME}:{os.urandom(12).hex()}",
            ADDRESS,
            NAME,
            kind,
            text,
            sender=self._sender,
            person=str(ADDRESS),
            workspace=str(self._workspace),
            message_id=message_id,
            addressed=True,
            gather_s=PASTE_S if self._typing and kind is Kind.MESSAGE else 0,
        )
        await self.app.accept([inbound])
