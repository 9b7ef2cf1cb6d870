"""One agent of a project's workers, as one more `Agent` of the bot's."""

import hashlib
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ... import notices
from ...prompting.envelope import attribute
from ...types import agent
from ...types.agent import (
    Abort,
    AgentEvent,
    ConversationEvent,
    Ended,
    Failure,
    FailureKind,
    Input,
    Order,
    Reply,
    Request,
    Setup,
    Start,
    Steer,
    TerminalEvent,
)
from ...types.agent_base import Agent, AgentAbilities, Reports
from ...utils.text import escape_markdown
from ...workspace.ref import WorkspaceRef, qualify_paths
from ..messages import AgentInfo
from .connection import Connection, WorkerUnavailable
from .pool import WorkerPool
from .scheduler import Placement, RunScheduler

# Until a worker has said what it has. That worker refuses what its agent cannot do.
_UNKNOWN = AgentInfo("default", "The agent", AgentAbilities(steer=True, guests=True), "")


@dataclass
class _Waiting:
    placement: Placement
    steers: list[Steer] = field(default_factory=list)


class RemoteAgent(Agent):
    """With no `name`, it is the default agent of whichever worker comes.

    `incoming` is where the bot keeps attachments, until a worker fetches them.
    """

    def __init__(
        self,
        project: str,
        name: str | None,
        pool: WorkerPool,
        scheduler: RunScheduler,
        incoming: Path,
    ) -> None:
        self._project = project
        self._name = name
        self._pool = pool
        self._scheduler = scheduler
        self._incoming = incoming
        self._last_offer = _UNKNOWN
        self._reports = Reports()
        self._waiting: dict[str, _Waiting] = {}
        self._given: dict[str, Connection] = {}

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._offer().name

    @property
    def title(self) -> str:
        return self._offer().title

    @property
    def abilities(self) -> AgentAbilities:  # type: ignore[override]
        return self._offer().abilities

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        self._reports = reports
        reports.send(agent.Ready())
        try:
            async for order in orders:
                self._take(order)
        finally:
            for run in [*self._waiting, *self._given]:
                self._take(Abort(run))

    def _offer(self) -> AgentInfo:
        offers = (each for each in self._pool.offers(self._project))
        self._last_offer = next(
            (e for e in offers if self._name in (None, e.name)), self._last_offer
        )
        return self._last_offer

    def _take(self, order: Order) -> None:
        match order:
            case Start():
                self._place(order)
            case Steer(run) if run in self._waiting:
                self._waiting[run].steers.append(order)
            case Abort(run) if run in self._waiting:
                self._scheduler.withdraw(self._waiting.pop(run).placement)
                self._reports.send(Ended(), run)
            case Steer(run, inputs) if worker := self._given.get(run):
                worker.pipe.send(Steer(run, self._sendable(inputs)))
                self._let_fetch(worker, run, inputs)
            case Reply(run) | Abort(run) if worker := self._given.get(run):
                worker.pipe.send(order)
            case Abort():  # the run has ended, but what it started may not have
                for worker in self._pool.serving(self._project):
                    worker.pipe.send(order)
            case _ if isinstance(order, Request):
                self._request(order)

    def _place(self, order: Start) -> None:
        def waits(notice: str) -> None:
            is_news = self._pool.should_notify(order, notice)
            self._reports.send(agent.Queued(notice if is_news else None), order.id)

        placement = Placement(order, self._name, waits, partial(self._hand_over, order))
        self._waiting[order.id] = _Waiting(placement)
        self._reports.send(agent.Queued(), order.id)
        self._scheduler.place(placement)

    def _hand_over(self, order: Start, worker: Connection, ticket: str) -> None:
        steers = self._waiting.pop(order.id).steers
        offer = worker.offer(self._name) or self._offer()
        terms = repr((offer.name, offer.prompt, worker.hello.projects[self._project]))
        digest = hashlib.sha256(terms.encode()).hexdigest()[:16]
        left, changed = self._pool.settle(order, worker.name, digest)
        self._reports.send(agent.Placed(worker.name, offer.name, left), order.id)
        setup = _with_prompt(order.setup, offer)
        setup = replace(setup, outdated=setup.outdated or (changed and bool(setup.thread)))
        start = replace(order, setup=setup, inputs=self._sendable(order.inputs))
        self._begin(worker, start, offer, ticket)
        self._let_fetch(worker, order.id, order.inputs)
        for each in steers:
            self._take(each)

    def _request(self, order: Request) -> None:
        """It needs no slot and cannot wait, so it goes straight to the worker."""
        setup: Setup | None = getattr(order, "setup", None)
        workspace = setup.workspace if setup else getattr(order, "workspace", None)
        try:
            worker = self._pool.reach(
                getattr(order, "conversation", None),
                workspace or WorkspaceRef(self._project).encode(),
            )
        except WorkerUnavailable as why:
            is_close = isinstance(order, agent.Close)  # its commands went with it
            failure = Failure(FailureKind.OTHER, str(why))
            self._reports.send(agent.Closed(0) if is_close else Ended(failure), order.id)
            return
        offer = worker.offer(self._name) or self._offer()
        if isinstance(order, agent.Compact | agent.CopyIn | agent.HandOff):
            order = replace(order, setup=_with_prompt(order.setup, offer))
        self._begin(worker, order, offer)

    def _begin(
        self, worker: Connection, order: Start | Request, offer: AgentInfo, ticket: str = ""
    ) -> None:
        self._given[order.id] = worker
        worker.begin(order, offer.name, partial(self._hear, order.id, worker.name), ticket)

    def _hear(self, exchange: str, worker: str, news: AgentEvent) -> None:
        if isinstance(news, agent.Ready | agent.Queued | agent.Placed):
            return  # only the bot says these
        if isinstance(news, agent.ApprovalWanted | agent.HandedOff):
            news = qualify_paths(worker, self._project, news)
        if isinstance(news, TerminalEvent):
            self._given.pop(exchange, None)
        if isinstance(news, Ended) and news.failure:
            notice = notices.on_worker(notices.failed(news.failure), escape_markdown(worker))
            news = replace(news, failure=replace(news.failure, notice=notice))
        self._reports.send(news, None if isinstance(news, ConversationEvent) else exchange)

    def _sendable(self, inputs: tuple[Input, ...]) -> tuple[Input, ...]:
        """Each attachment is named from the workspace, so that it reads the same on any worker."""
        here = f'path="{attribute(self._incoming)}/'
        return tuple(
            replace(
                each,
                text=each.text.replace(here, 'path="'),
                images=tuple(self._kept(each.images)),
                files=tuple(self._kept(each.files)),
            )
            for each in inputs
        )

    def _let_fetch(self, worker: Connection, run: str, inputs: tuple[Input, ...]) -> None:
        for each in inputs:
            worker.exchanges[run].files |= self._kept(each.files)

    def _kept(self, paths: tuple[str, ...]) -> dict[str, Path]:
        ours = (each for each in map(Path, paths) if each.is_relative_to(self._incoming))
        return {str(each.relative_to(self._incoming)): each for each in ours}


def _with_prompt(setup: Setup, offer: AgentInfo) -> Setup:
    return replace(
        setup, instructions="\n\n".join(filter(None, [setup.instructions, offer.prompt]))
    )
