"""Implements `lastword chat`'s end of the socket: it forwards typed lines and prints replies."""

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
    def __init__(self, connection: Connection, workspace: Path | None) -> None:
        self._connection = connection
        self._interactive = sys.stdin.isatty()
        self._prompting = False
        self._interrupted = False
        self._left = False
        sender = os.environ.get("USER") or "you"
        connection.send(
            Hello(os.getpid(), sender, self._interactive, str(workspace) if workspace else None)
        )

    def interrupt(self) -> None:
        """Handle Ctrl-C: stop the current work, or exit if there is none or on the second press."""
        self._prompting = False
        self._print("\n")
        if self._interrupted:
            self.leave()
        self._interrupted = True
        self._connection.send(Interrupt())

    def leave(self) -> None:
        self._left = True
        self._connection.close()

    async def talk(self) -> None:
        """Exchange packets with the bot until the chat ends. Raises `LastwordError`."""
        async for packet in self._connection.packets():
            match packet:
                case Welcome():
                    loop = asyncio.get_running_loop()
                    threading.Thread(target=self._read_stdin, args=[loop], daemon=True).start()
                case Print(markdown, plain):
                    text = "\n".join(filter(None, [_format_for_stdout(markdown), visible(plain)]))
                    self._print("\n" * self._prompting + text + "\n")
                    self._prompting = False
                    self._connection.send(Printed())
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
        """Print text. If stdout is closed, exit unacknowledged, so the bot keeps the answer."""
        try:
            print(text, end="", flush=True)
        except OSError:
            self.leave()

    def _read_stdin(self, loop: asyncio.AbstractEventLoop) -> None:
        # This avoids `sys.stdin`, because Python cannot exit while a thread holds its lock.
        with suppress(RuntimeError):  # the loop has closed
            with suppress(OSError), open(0, errors="replace", closefd=False) as lines:
                for line in lines:
                    loop.call_soon_threadsafe(self._send_line, line)
            loop.call_soon_threadsafe(self._send_line, None)

    def _send_line(self, line: str | None) -> None:
        self._prompting = False
        if line is None and self._interactive:
            self._print("\n")
        self._connection.send(InputLine(line))


def _format_for_stdout(markdown: str) -> str:
    """Return styled text for a terminal, or the Markdown source for a pipe."""
    if not (markdown and sys.stdout.isatty()):
        return visible(markdown)
    from .formatting import styled  # slow to load, and not needed until the first answer

    return styled(visible(markdown))
