"""Decides which hosts sandboxed commands may reach, and asks a person about the others."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from ...types.approval import REMEMBERED, Approval, Grant, Verdict

MAX_CARDS = 20  # In one run, so that a port scan cannot flood the chat.
THIS_MACHINE = "localhost"

Approve = Callable[[Approval], Awaitable[Verdict]]
Pause = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True, slots=True)
class Destination:
    name: str
    port: int

    @classmethod
    def of(cls, name: str, port: int) -> "Destination":
        """Return the host with its name normalized, so that every loopback name is `localhost`."""
        name = name.lower().removesuffix(".")
        return cls(THIS_MACHINE if name in ("127.0.0.1", "::1") else name, port)

    def __str__(self) -> str:
        """Return what one approval covers: a whole host, but just one port of this machine."""
        return f"{self.name}:{self.port}" if self.name == THIS_MACHINE else self.name

    @property
    def grant(self) -> Grant:
        return Grant(f"host:{self}", f"connect to {self}", for_project=True)

    def is_listed(self, entries: Iterable[str]) -> bool:
        """Return whether an entry of `agent.hosts` covers this host."""
        forms = (self.name, f"{self.name}:{self.port}")
        return any(fnmatchcase(form, entry) for entry in entries for form in forms)


@dataclass
class _Run:
    """The way to ask for approval during the current run, and the requests made so far."""

    approve: Approve
    pause: Pause
    requests: dict[str, asyncio.Task[bool]] = field(default_factory=dict)


class HostAccess:
    """Tracks the hosts that one conversation's commands may reach in one workspace.

    Each command has the ticket of the run that started it. A plain "Allow" is kept under that
    ticket, so it holds for as long as the run's commands do, and for no later run.
    """

    def __init__(self, listed: Collection[str]) -> None:
        self.ticket = os.urandom(12).hex()
        self._listed = listed
        self._granted: set[str] = set()
        self._allowed: dict[str, set[str]] = {}  # By ticket.
        self._run: _Run | None = None

    @contextmanager
    def run(
        self, grants: Iterable[Grant], approve: Approve, pause: Pause = nullcontext
    ) -> Iterator[None]:
        """Send requests for approval to a run while the block lasts.

        `pause` keeps the run's model waiting while a person decides.
        """
        self._granted = {grant.key for grant in grants}
        if self.ticket in self._allowed:
            self.ticket = os.urandom(12).hex()
        run = self._run = _Run(approve, pause)
        try:
            yield
        finally:
            self._run = None
            for request in run.requests.values():
                request.cancel()

    def covers(self, host: Destination, ticket: str | None = None) -> bool:
        """Return whether commands may reach the host with no further approval."""
        is_allowed = str(host) in self._allowed.get(ticket or self.ticket, ())
        return is_allowed or host.grant.key in self._granted or host.is_listed(self._listed)

    def allow(self, hosts: Iterable[Destination], ticket: str | None = None) -> None:
        """Let the commands with this ticket, by default the current run's, reach these hosts."""
        for host in hosts:
            self._allowed.setdefault(ticket or self.ticket, set()).add(str(host))

    async def admits(self, host: Destination, ticket: str) -> bool:
        """Return whether a command may connect to the host, asking a person if necessary.

        A run asks about each host once. Between runs, nobody is asked.
        """
        if self.covers(host, ticket):
            return True
        if not (run := self._run):
            return False
        if str(host) not in run.requests:
            if len(run.requests) >= MAX_CARDS:
                return False
            run.requests[str(host)] = asyncio.create_task(self._ask(run, host))
        request = run.requests[str(host)]
        await asyncio.wait([request])  # The card stays open if this connection gives up.
        if allowed := not request.cancelled() and request.result():
            self.allow([host], ticket)
        return allowed

    async def wait_for_answers(self) -> None:
        """Wait until every request about a host in the current run has been answered."""
        if self._run and self._run.requests:
            await asyncio.wait(self._run.requests.values())

    async def _ask(self, run: _Run, host: Destination) -> bool:
        where = "Port of this machine" if host.name == THIS_MACHINE else "Host"
        details = ((where, str(host)), (REMEMBERED, "any command may connect to it"))
        approval = Approval("Let a command connect?", details, host.grant, changes_files=False)
        with run.pause():
            verdict = await run.approve(approval)
        if verdict is Verdict.GRANTED:
            self._granted.add(host.grant.key)
        return verdict is not Verdict.DENIED
