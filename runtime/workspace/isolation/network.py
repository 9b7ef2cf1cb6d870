"""Serves the proxy socket for one agent's commands, and applies each conversation's host rules."""

import asyncio
import os
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from ...types.agent import Setup
from ...utils.errors import LastwordError
from ..policy import Policy
from . import proxy
from .hosts import Approve, HostAccess, Pause
from .scripts import LaunchScripts

MAX_CONNECTIONS = 256  # Each takes two file descriptors, and the bot needs some too.


def is_isolated(policy: Policy) -> bool:
    """Return whether commands start through the wrapper. Only Linux has bwrap."""
    return sys.platform == "linux" and policy.mode != "off" and not policy.assistant


class CommandNetwork:
    """Gives one agent's sandboxed commands their way to the network.

    `env` is Lastword's environment. With `mount_links`, the bwrap wrapper also mounts the
    toolchains that are reached through links.
    """

    def __init__(self, agent: str, env: Mapping[str, str], *, mount_links: bool = False) -> None:
        self._agent = agent
        self._env = env
        self._mount_links = mount_links
        self._hosts: dict[LaunchScripts, HostAccess] = {}
        self._tickets: dict[str, HostAccess] = {}
        self._socket: Path | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    def scripts(self, policy: Policy, setup: Setup) -> LaunchScripts:
        owner = (self._agent, os.getpid(), setup.conversation, setup.workspace)
        return LaunchScripts.of(policy.launch, *owner, setup.read_only, setup.planning)

    def hosts(self, policy: Policy, setup: Setup) -> HostAccess:
        if policy.assistant:
            return HostAccess(())  # It is not kept, because no command will ask for a host.
        return self._hosts.setdefault(self.scripts(policy, setup), HostAccess(policy.hosts))

    @contextmanager
    def run(
        self, policy: Policy, setup: Setup, bwrap: str, approve: Approve, pause: Pause = nullcontext
    ) -> Iterator[None]:
        """Write a run's launch scripts, and route its requests for hosts to `approve`.

        Raises `LastwordError`.
        """
        hosts = self.hosts(policy, setup)
        with nullcontext() if policy.assistant else hosts.run(setup.grants, approve, pause):
            self.prepare(policy, setup, bwrap)
            yield

    def prepare(self, policy: Policy, setup: Setup, bwrap: str) -> None:
        """Write the conversation's scripts, unless they are up to date. Raises `LastwordError`."""
        scripts = self.scripts(policy, setup)
        hosts = self.hosts(policy, setup)
        if not is_isolated(policy) or (hosts.ticket in self._tickets and scripts.exist):
            return
        links = (*policy.toolchains, *policy.git_settings) if self._mount_links else ()
        try:
            policy.prepare()
            scripts.write(
                bwrap=bwrap,
                path=self._env.get("PATH", os.defpath),
                links=(path for path in links if os.path.realpath(path) != str(path)),
                socket=self._listen(policy.launch),
                ticket=None if setup.read_only else hosts.ticket,
            )
        except OSError as error:
            raise LastwordError(f"Cannot write in {policy.launch}: {error}.") from None
        self._tickets[hosts.ticket] = hosts

    def close(self) -> None:
        """End every connection. A later run opens the socket again."""
        for task in self._tasks:
            task.cancel()
        if self._socket:
            self._socket.unlink(missing_ok=True)
        self._socket, self._tickets = None, {}

    def _listen(self, folder: Path) -> Path:
        """Start to listen on the proxy's Unix socket if necessary, and return its path."""
        if self._socket and self._socket.exists():
            return self._socket
        path = folder / f"{self._agent}-{os.getpid()}.sock"
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        descriptor = os.open(folder, os.O_PATH)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/{path.name}")  # Its path may be too long.
        finally:
            os.close(descriptor)
        listener.listen()
        listener.setblocking(False)
        self._socket = path
        self._keep(asyncio.create_task(self._accept(listener)))
        return path

    def _keep(self, task: asyncio.Task[None]) -> None:
        """Hold on to a task until it ends, so that `close` can cancel it."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _accept(self, listener: socket.socket) -> None:
        def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if len(self._tasks) > MAX_CONNECTIONS:
                writer.close()
            else:
                self._keep(asyncio.create_task(self._serve(reader, writer)))

        with closing(await asyncio.start_unix_server(accepted, sock=listener)):
            await asyncio.Future()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serve one connection, whose first line has its ticket and, for loopback, a port."""
        malformed = (EOFError, ValueError, OverflowError, asyncio.LimitOverrunError)
        with closing(writer), suppress(OSError, *malformed):
            ticket, _, port = (await reader.readline()).decode().strip().partition(" ")
            if hosts := self._tickets.get(ticket):
                admits = partial(hosts.admits, ticket=ticket)
                if port:
                    await proxy.serve_port((reader, writer), int(port), admits)
                else:
                    await proxy.serve_request((reader, writer), admits, self._env)
