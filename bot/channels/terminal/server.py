"""The terminal in a running bot: the channel, with the socket that `lastword chat` connects to."""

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
    """Whoever connects is the owner, so `path` must be in the home, which the agent cannot see."""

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
        """The bot holds the home's lock by now, so a socket that is there is a dead bot's."""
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

    def serve(self, wire: Connection) -> None:
        self._clients.spawn(self._serve(wire)).add_done_callback(lambda _: wire.close())

    async def _serve(self, wire: Connection) -> None:
        notes = wire.notes()
        try:
            if isinstance(hello := await anext(notes, None), Hello):
                await self._hold(TerminalSession(wire, hello, self._bot), notes)
            wire.send(Bye())
        except LastwordError as error:
            wire.send(Bye(str(error)))
        except Exception:
            log.exception("A chat in a terminal met a fault.")
            wire.send(Bye(notices.BUG))

    async def _hold(self, session: TerminalSession, notes: AsyncIterator[Packet]) -> None:
        """One at a time: two would share a conversation, and each take the other's answers."""
        if self._session:
            raise LastwordError(
                f"Another `lastword chat` is open, as process {self._session.hello.pid}. "
                "Leave that one first."
            )

        async def listen() -> None:
            async for note in notes:
                if not session.hear(note):
                    return

        self._session = session
        halves = [asyncio.create_task(listen()), asyncio.create_task(self._run_session(session))]
        try:
            done, _ = await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
            for each in done:
                each.result()
        finally:
            for each in halves:
                each.cancel()
            session.end()
            self._session = None
