"""A worker's agents for as long as one connection lasts. With it end all their commands."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ... import notices
from ...agents.run_context import ReplyQueue
from ...agents.supervisor import AgentHandle
from ...types import agent
from ...types.agent import (
    Abort,
    AgentEvent,
    Down,
    Ended,
    Failure,
    FailureKind,
    Reply,
    Request,
    Start,
    Steer,
    TerminalEvent,
)
from ...types.agent_base import Agent
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ...utils.text import escape_markdown
from ..messages import AgentInfo, Body, Claim, Frame, Refused, RunGit, SendFile
from ..transport import Transport
from .folders import Folders
from .handlers import RemoteCallHandler

log = logging.getLogger(__name__)


@dataclass
class _Exchange:
    link: AgentHandle | None
    ticket: str
    named: Path | None  # its workspace, as the bot names it
    preparing: asyncio.Task[None] | None = None  # until the agent has been given it
    in_order: asyncio.Lock = field(default_factory=asyncio.Lock)  # steers wait for their files
    steers: int = 0  # that the agent has not been given yet

    def __post_init__(self) -> None:
        self.replies = ReplyQueue(lambda: self.steers > 0)


class WorkerSession:
    """`agents` has the default first. `changed` is called when it may have more room, or less."""

    def __init__(
        self,
        agents: Sequence[Agent],
        folders: Folders,
        errands: RemoteCallHandler,
        changed: Callable[[], None],
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.pipe: Transport | None = None
        self.runs: dict[str, asyncio.Future[bool]] = {}  # by ticket: whether the bot gave one
        self._folders = folders
        self._errands = errands
        self._changed = changed
        self._tasks = tasks
        self._exchanges: dict[str, _Exchange] = {}
        self._links = {
            each.name: AgentHandle(
                each,
                partial(self._send, agent=each.name),
                partial(self._send, Down(), agent=each.name),
                clock,
            )
            for each in agents
        }

    @property
    def offers(self) -> tuple[AgentInfo, ...]:
        agents = (each.agent for each in self._links.values())
        return tuple(
            AgentInfo(each.name, each.title, each.abilities, each.prompt) for each in agents
        )

    async def start(self) -> None:
        """Returns once the default agent is ready. If it is not fit for work, `tasks` fails."""
        default, *others = self._links.values()
        self._tasks.spawn(default.run(essential=True))
        for link in others:
            self._tasks.spawn(link.run(essential=False))
        await default.was_ready.wait()

    def claim(self, ticket: str) -> asyncio.Future[bool]:
        """Done when the run has ended, or the bot has refused the ticket."""
        over = self.runs[ticket] = asyncio.Future()
        self._send(Claim(ticket))
        return over

    def end(self) -> None:
        self.pipe = None
        for ticket in list(self.runs):
            self._free(ticket, ran=False)

    def take(self, frame: Frame) -> None:
        match order := frame.body:
            case Refused():
                self._free(frame.about, ran=False)
            case RunGit() | SendFile():
                self._tasks.spawn(self._run_errand(order, frame.about))
            case Steer(run) if run in self._exchanges:
                self._exchanges[run].steers += 1
                self._tasks.spawn(self._steer(self._exchanges[run], order))
            case Reply(run) if (found := self._exchanges.get(run)) and found.link:
                found.replies.add(partial(found.link.send, order), releases=order.releases)
            case Abort(run) if (found := self._exchanges.get(run)) and found.preparing:
                found.preparing.cancel()
                self._hear(run, Ended())
            case Abort(run) if (found := self._exchanges.get(run)) and found.link:
                found.link.send(order)
            case Abort():
                for link in self._links.values():
                    if link.started:
                        link.send(order)
            case _ if isinstance(order, Start | Request):
                setup = getattr(order, "setup", order)
                exchange = self._exchanges[order.id] = _Exchange(
                    self._links.get(frame.agent), frame.about, getattr(setup, "workspace", None)
                )
                exchange.preparing = self._tasks.spawn(self._begin(exchange, order, frame.agent))

    async def _begin(self, exchange: _Exchange, order: Start | Request, name: str) -> None:
        async with exchange.in_order:
            try:
                if not exchange.link:
                    raise LastwordError(f"The worker {self._folders.worker} has no agent {name}.")
                order = await self._as_here(order, exchange.link.agent)
            except LastwordError as error:
                notice = escape_markdown(str(error))
                self._hear(order.id, Ended(Failure(FailureKind.OTHER, str(error), notice=notice)))
            else:
                exchange.preparing = None
                exchange.link.begin(order, partial(self._hear, order.id))

    async def _as_here(self, order: Start | Request, by: Agent) -> Start | Request:
        if isinstance(order, agent.ListSkills | agent.ListCliThreads):
            return replace(order, workspace=self._folders.workspace(order.workspace))
        if not isinstance(order, Start | agent.Compact | agent.CopyIn | agent.HandOff):
            return order
        if order.setup.read_only and not by.abilities.guests:
            raise LastwordError(notices.no_guests(by.title))
        workspace = self._folders.workspace(order.setup.workspace)
        order = replace(order, setup=replace(order.setup, workspace=workspace))
        if isinstance(order, Start):
            inputs = await self._errands.with_files(order.id, order.inputs, workspace)
            return replace(order, inputs=inputs)
        return order

    async def _steer(self, exchange: _Exchange, order: Steer) -> None:
        """One that fails is not `Seen`, and so gets a run of its own, which says why."""
        async with exchange.in_order:
            if exchange.link and exchange.named and exchange.link.agent.abilities.steer:
                with suppress(LastwordError):
                    workspace = self._folders.workspace(exchange.named)
                    inputs = await self._errands.with_files(order.run, order.inputs, workspace)
                    exchange.link.send(Steer(order.run, inputs))
        exchange.steers -= 1
        exchange.replies.flush()

    async def _run_errand(self, call: RunGit | SendFile, id: str) -> None:
        if isinstance(call, RunGit):
            self._send(await self._errands.run_git(call), id)
        else:
            self._send(await self._errands.send_file(call, id), id)

    def _hear(self, id: str, news: AgentEvent) -> None:
        exchange = self._exchanges[id]
        if exchange.named and isinstance(news, agent.HandedOff):
            news = replace(news, workspace=self._folders.checkout(exchange.named))
        self._send(news, id)
        if isinstance(news, TerminalEvent):
            del self._exchanges[id]
            self._free(exchange.ticket, ran=True)

    def _free(self, ticket: str, *, ran: bool) -> None:
        if over := self.runs.pop(ticket, None):
            over.set_result(ran)
            self._changed()

    def _send(self, body: Body, about: str = "", agent: str = "") -> None:
        if self.pipe:
            self.pipe.send(body, about, agent)
