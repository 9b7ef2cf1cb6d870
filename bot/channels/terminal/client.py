"""`lastword chat`'s end of the socket: it passes on what is typed, and prints what it is told."""

import asyncio
import os
import sys
import threading
from contextlib import suppress
from pathlib import Path

from ...runtime.utils.console import visible
from ...runtime.utils.errors import LastwordError
from .protocol import Bye, Connection, Hello, InputLine, Interrupt, Print, Printed, Prompt, Welcome


class TerminalClient:
    def __init__(self, wire: Connection, workspace: Path | None) -> None:
        self._wire = wire
        self._typing = sys.stdin.isatty()
        self._prompting = False
        self._interrupted = False
        self._left = False
        sender = os.environ.get("USER") or "you"
        wire.send(Hello(os.getpid(), sender, self._typing, str(workspace) if workspace else None))

    def interrupt(self) -> None:
        """Ctrl-C stops the work under way. With none, or a second time, it leaves."""
        self._prompting = False
        self._print("\n")
        if self._interrupted:
            self.leave()
        self._interrupted = True
        self._wire.send(Interrupt())

    def leave(self) -> None:
        self._left = True
        self._wire.close()

    async def talk(self) -> None:
        """Until it leaves. Raises `LastwordError`."""
        async for note in self._wire.notes():
            match note:
                case Welcome():
                    loop = asyncio.get_running_loop()
                    threading.Thread(target=self._read, args=[loop], daemon=True).start()
                case Print(markdown, plain):
                    text = "\n".join(filter(None, [_for_reader(markdown), visible(plain)]))
                    self._print("\n" * self._prompting + text + "\n")
                    self._prompting = False
                    self._wire.send(Printed())
                case Prompt():
                    self._print("> " * (not self._prompting))
                    self._prompting, self._interrupted = True, False
                case Bye(error):
                    self.leave()
                    if error:
                        raise LastwordError(error)
        if not self._left:
            raise LastwordError("The bot has stopped. What it owes you comes in your next chat.")

    def _print(self, text: str) -> None:
        """Where nobody can read it, it leaves with no receipt, and so the answer is kept."""
        try:
            print(text, end="", flush=True)
        except OSError:
            self.leave()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        # Not `sys.stdin`: Python cannot exit while a thread holds that one's lock.
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError), open(0, errors="replace", closefd=False) as lines:
                for line in lines:
                    loop.call_soon_threadsafe(self._entered, line)
            loop.call_soon_threadsafe(self._entered, None)

    def _entered(self, line: str | None) -> None:
        self._prompting = False
        if line is None and self._typing:
            self._print("\n")
        self._wire.send(InputLine(line))


def _for_reader(markdown: str) -> str:
    """A pipe gets the source."""
    if not (markdown and sys.stdout.isatty()):
        return visible(markdown)
    from .formatting import styled  # slow to load, and not needed until the first answer

    return styled(visible(markdown))
