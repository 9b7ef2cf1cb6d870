"""Presents an agent on a project's workers to the engine as an ordinary `Agent`."""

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
from ...types.notice import Notice
from ...workspace.ref import WorkspaceRef, qualify_paths
from ..messages import AgentInfo
from .connection import WorkerConnection, WorkerUnavailable
from .pool import WorkerPool
from .scheduler import Placement, RunScheduler

# Used until a worker has described its agents. The worker refuses what its agent cannot do.
_UNKNOWN = AgentInfo(
    "default", "The agent", AgentAbilities(steer=True, guests=True, planning=True), ""
)


@dataclass
class _Waiting:
    """A run that no worker has claimed yet, and the input that has joined it meanwhile."""

    placement: Placement
    steers: list[Steer] = field(default_factory=list)


class RemoteAgent(Agent):
    """Forwards orders to a worker's agent, and reports that agent's events.

    Without a `name`, it stands for the default agent of whichever worker connects. `incoming` is
    the folder in which the bot keeps attachments until a worker downloads them.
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
        self._last_info = _UNKNOWN
        self._reports = Reports()
        self._waiting: dict[str, _Waiting] = {}  # by order id, as is the next
        self._assigned: dict[str, WorkerConnection] = {}

    @property
    def name(self) -> str:  # type: ignore[override]
        return self._info().name

    @property
    def title(self) -> str:
        return self._info().title

    @property
    def abilities(self) -> AgentAbilities:  # type: ignore[override]
        return self._info().abilities

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        self._reports = reports
        reports.send(agent.Ready())
        try:
            async for order in orders:
                self._dispatch(order)
        finally:
            for run in [*self._waiting, *self._assigned]:
                self._dispatch(Abort(run))

    def _info(self) -> AgentInfo:
        infos = self._pool.agent_infos(self._project)
        matching = (info for info in infos if self._name in (None, info.name))
        self._last_info = next(matching, self._last_info)
        return self._last_info

    def _dispatch(self, order: Order) -> None:
        match order:
            case Start():
                self._place(order)
            case Steer(run) if run in self._waiting:
                self._waiting[run].steers.append(order)
            case Abort(run) if run in self._waiting:
                self._scheduler.withdraw(self._waiting.pop(run).placement)
                self._reports.send(Ended(), run)
            case Steer(run, inputs) if worker := self._assigned.get(run):
                worker.transport.send(Steer(run, self._with_relative_paths(inputs)))
                self._allow_downloads(worker, run, inputs)
            case Reply(run) | Abort(run) if worker := self._assigned.get(run):
                worker.transport.send(order)
            case Abort():  # the run has ended, but what it started may not have
                for worker in self._pool.serving(self._project):
                    worker.transport.send(order)
            case _ if isinstance(order, Request):
                self._request(order)

    def _place(self, order: Start) -> None:
        def on_waiting(notice: Notice) -> None:
            is_new = self._pool.should_notify(order, notices.words(notice))
            self._reports.send(agent.Queued(notice if is_new else None), order.id)

        placement = Placement(order, self._name, on_waiting, partial(self._start_on_worker, order))
        self._waiting[order.id] = _Waiting(placement)
        self._reports.send(agent.Queued(), order.id)
        self._scheduler.place(placement)

    def _start_on_worker(self, order: Start, worker: WorkerConnection, ticket: str) -> None:
        steers = self._waiting.pop(order.id).steers
        info = worker.info(self._name) or self._info()
        config = repr((info.name, info.prompt, worker.hello.projects[self._project]))
        config_hash = hashlib.sha256(config.encode()).hexdigest()[:16]
        moved_from, changed = self._pool.assign(order, worker.name, config_hash)
        self._reports.send(agent.Placed(worker.name, info.name, moved_from), order.id)
        setup = _with_prompt(order.setup, info)
        setup = replace(setup, outdated=setup.outdated or (changed and bool(setup.thread)))
        start = replace(order, setup=setup, inputs=self._with_relative_paths(order.inputs))
        self._begin(worker, start, info, ticket)
        self._allow_downloads(worker, order.id, order.inputs)
        for steer in steers:
            self._dispatch(steer)

    def _request(self, order: Request) -> None:
        """Send a request straight to a worker, since it needs no slot and cannot wait."""
        setup: Setup | None = getattr(order, "setup", None)
        workspace = setup.workspace if setup else getattr(order, "workspace", None)
        try:
            worker = self._pool.reach(
                getattr(order, "conversation", None),
                workspace or WorkspaceRef(self._project).encode(),
            )
        except WorkerUnavailable as error:
            is_close = isinstance(order, agent.Close)  # the commands ended with the worker
            failure = Failure(FailureKind.OTHER, str(error))
            self._reports.send(agent.Closed(0) if is_close else Ended(failure), order.id)
            return
        info = worker.info(self._name) or self._info()
        if isinstance(order, agent.Compact | agent.CopyIn | agent.HandOff):
            order = replace(order, setup=_with_prompt(order.setup, info))
        self._begin(worker, order, info)

    def _begin(
        self, worker: WorkerConnection, order: Start | Request, info: AgentInfo, ticket: str = ""
    ) -> None:
        self._assigned[order.id] = worker
        worker.begin(order, info.name, partial(self._on_event, order.id, worker.name), ticket)

    def _on_event(self, order_id: str, worker: str, event: AgentEvent) -> None:
        if isinstance(event, agent.Ready | agent.Queued | agent.Placed):
            return  # a worker may not report these
        if isinstance(event, agent.ApprovalWanted | agent.HandedOff):
            event = qualify_paths(worker, self._project, event)
        if isinstance(event, TerminalEvent):
            self._assigned.pop(order_id, None)
        if isinstance(event, Ended) and event.failure:
            event = replace(event, failure=replace(event.failure, worker=worker))
        self._reports.send(event, None if isinstance(event, ConversationEvent) else order_id)

    def _with_relative_paths(self, inputs: tuple[Input, ...]) -> tuple[Input, ...]:
        """Make attachment paths relative to the workspace, so that they hold on any worker."""
        prefix = f'path="{attribute(self._incoming)}/'
        return tuple(
            replace(
                item,
                text=item.text.replace(prefix, 'path="'),
                images=tuple(self._attachments(item.images)),
                files=tuple(self._attachments(item.files)),
            )
            for item in inputs
        )

    def _allow_downloads(
        self, worker: WorkerConnection, run: str, inputs: tuple[Input, ...]
    ) -> None:
        for item in inputs:
            worker.open_orders[run].files |= self._attachments(item.files)

    def _attachments(self, paths: tuple[str, ...]) -> dict[str, Path]:
        """Return the paths that are inside `incoming`, keyed by their relative form."""
        stored = (path for path in map(Path, paths) if path.is_relative_to(self._incoming))
        return {str(path.relative_to(self._incoming)): path for path in stored}


def _with_prompt(setup: Setup, info: AgentInfo) -> Setup:
    return replace(setup, instructions="\n\n".join(filter(None, [setup.instructions, info.prompt])))
