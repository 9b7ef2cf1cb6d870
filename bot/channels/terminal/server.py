"""Listens on the Unix socket that `lastword chat` connects to, and serves one client at a time."""

import asyncio
import logging
import socket
import sys
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import ExitStack
from pathlib import Path

from ...runtime import notices
from ...runtime.utils.errors import LastwordError
from ...runtime.utils.tasks import Tasks
from .protocol import Bye, Connection, Hello, Packet, short_name
from .session import RunningBot, TerminalSession

log = logging.getLogger(__name__)


class TerminalServer:
    """Accepts connections, and passes each client's session to `run_session`.

    Whoever connects is treated as the owner, so `path` must be in the bot's home, which the agent
    cannot see.
    """

    def __init__(
        self,
        path: Path,
        bot: RunningBot,
        run_session: Callable[[TerminalSession], Coroutine[None, None, None]],
    ) -> None:
        self._path = path
        self._bot = bot
        self._run_session = run_session
        self._session: TerminalSession | None = None
        self._clients = Tasks()
        self._cleanup = ExitStack()

    async def open(self) -> None:
        """Start listening. The bot holds the home's lock, so any existing socket file is stale."""
        try:
            with ExitStack() as stack:
                self._path.unlink(missing_ok=True)
                listener = stack.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(stack.enter_context(short_name(self._path)))
                stack.callback(self._path.unlink, missing_ok=True)
                self._path.chmod(0o600)
                server = await asyncio.start_unix_server(
                    lambda *ends: self.serve(Connection(*ends)), sock=listener, limit=sys.maxsize
                )
                stack.callback(server.close)
                self._cleanup = stack.pop_all()
        except OSError as error:
            raise LastwordError(
                f"Cannot listen on {self._path} for `lastword chat`: {error.strerror or error}."
            ) from None

    async def close(self) -> None:
        self._cleanup.close()
        await self._clients.close()

    def serve(self, connection: Connection) -> None:
        """Serve a connected client in the background."""
        self._clients.spawn(self._serve(connection)).add_done_callback(lambda _: connection.close())

    async def _serve(self, connection: Connection) -> None:
        packets = connection.packets()
        try:
            if isinstance(hello := await anext(packets, None), Hello):
                await self._serve_exclusively(
                    TerminalSession(connection, hello, self._bot), packets
                )
            connection.send(Bye())
        except LastwordError as error:
            connection.send(Bye(str(error)))
        except Exception:
            log.exception("A terminal chat failed.")
            connection.send(Bye(notices.words(notices.BUG)))

    async def _serve_exclusively(
        self, session: TerminalSession, packets: AsyncIterator[Packet]
    ) -> None:
        """Run a session, or refuse it if another is open.

        Two clients would share one conversation, and each would take the other's answers.
        """
        if self._session:
            raise LastwordError(
                f"Another `lastword chat` is open, as process {self._session.hello.pid}. "
                "Leave that one first."
            )

        async def listen() -> None:
            async for packet in packets:
                if not session.handle(packet):
                    return

        self._session = session
        tasks = [asyncio.create_task(listen()), asyncio.create_task(self._run_session(session))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            session.end()
            self._session = None
