"""Passes the bot's orders to a worker's agents, and sends their events back."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ... import notices
from ...agents.checkpointing import CheckpointingHandle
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
from ...workspace.checkpoints import Checkpoints
from ..messages import (
    AgentInfo,
    Body,
    Call,
    Claim,
    DeleteConversations,
    Frame,
    Rejected,
    RunGit,
    SendFile,
    UseCheckpoints,
)
from ..transport import Transport
from .folders import WorkerFolders
from .handlers import RemoteCallHandler

log = logging.getLogger(__name__)


@dataclass
class _OpenOrder:
    """A run or request from the bot that has not finished yet."""

    handle: AgentHandle | None
    ticket: str
    remote_path: Path | None  # its workspace, as the bot names it
    local_path: str = ""  # a run's workspace on this machine
    preparing: asyncio.Task[None] | None = None  # set until the agent has been given the order
    # Keeps steered input in order while its attachments download.
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pending_steers: int = 0  # those that the agent has not been given yet

    def __post_init__(self) -> None:
        self.replies = ReplyQueue(lambda: self.pending_steers > 0)


class WorkerSession:
    """Runs a worker's agents for as long as one connection lasts. Their commands end with it.

    The first of `agents` is the default.
    """

    def __init__(
        self,
        agents: Sequence[Agent],
        folders: WorkerFolders,
        remote_calls: RemoteCallHandler,
        checkpoints: Checkpoints,
        on_slot_freed: Callable[[], None],
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.transport: Transport | None = None
        self.runs: dict[str, asyncio.Future[bool]] = {}  # see `claim`; by ticket
        self._folders = folders
        self._remote_calls = remote_calls
        self._on_slot_freed = on_slot_freed
        self._tasks = tasks
        self._open_orders: dict[str, _OpenOrder] = {}
        self._handles = {
            local.name: CheckpointingHandle(local, checkpoints, clock, tasks) for local in agents
        }
        for name, handle in self._handles.items():
            handle.connect(partial(self._send, agent=name), partial(self._send, Down(), agent=name))

    @property
    def agent_infos(self) -> tuple[AgentInfo, ...]:
        agents = (handle.agent for handle in self._handles.values())
        return tuple(
            AgentInfo(local.name, local.title, local.abilities, local.prompt) for local in agents
        )

    async def start(self) -> None:
        """Start the agents, and wait until the default one is ready or `tasks` fails."""
        default, *others = self._handles.values()
        self._tasks.spawn(default.run(essential=True))
        for handle in others:
            self._tasks.spawn(handle.run(essential=False))
        await default.was_ready.wait()

    def claim(self, ticket: str) -> asyncio.Future[bool]:
        """Ask the bot for the run that a ticket stands for.

        The future becomes True when the run has ended, or False if the bot refuses or disconnects.
        """
        finished = self.runs[ticket] = asyncio.Future()
        self._send(Claim(ticket))
        return finished

    def end(self) -> None:
        self.transport = None
        for ticket in list(self.runs):
            self._free_slot(ticket, ran=False)

    def handle_frame(self, frame: Frame) -> None:
        match order := frame.body:
            case Rejected():
                self._free_slot(frame.ref, ran=False)
            case RunGit() | UseCheckpoints() | SendFile() | DeleteConversations():
                self._tasks.spawn(self._answer_call(order, frame.ref))
            case Steer(run) if run in self._open_orders:
                self._open_orders[run].pending_steers += 1
                self._tasks.spawn(self._steer(self._open_orders[run], order))
            case Reply(run) if (target := self._open_orders.get(run)) and target.handle:
                target.replies.add(partial(target.handle.send, order), releases=order.releases)
            case Abort(run) if (target := self._open_orders.get(run)) and target.preparing:
                target.preparing.cancel()
                self._report(run, Ended())
            case Abort(run) if (target := self._open_orders.get(run)) and target.handle:
                target.handle.send(order)
            case Abort():
                for handle in self._handles.values():
                    if handle.started:
                        handle.send(order)
            case _ if isinstance(order, Start | Request):
                setup = getattr(order, "setup", order)
                open_order = self._open_orders[order.id] = _OpenOrder(
                    self._handles.get(frame.agent), frame.ref, getattr(setup, "workspace", None)
                )
                open_order.preparing = self._tasks.spawn(
                    self._begin(open_order, order, frame.agent)
                )

    async def _begin(self, open_order: _OpenOrder, order: Start | Request, name: str) -> None:
        async with open_order.lock:
            try:
                if not open_order.handle:
                    raise LastwordError(f"The worker {self._folders.worker} has no agent {name}.")
                order = await self._localize(order, open_order.handle.agent)
            except LastwordError as error:
                notice = escape_markdown(str(error))
                self._report(order.id, Ended(Failure(FailureKind.OTHER, str(error), notice=notice)))
            else:
                open_order.preparing = None
                if isinstance(order, Start):
                    open_order.local_path = str(order.setup.workspace)
                open_order.handle.begin(order, partial(self._report, order.id))

    async def _localize(self, order: Start | Request, local: Agent) -> Start | Request:
        """Return the order with this machine's paths, once its attachments are downloaded."""
        if isinstance(order, agent.ListSkills | agent.ListCliThreads):
            return replace(order, workspace=self._folders.workspace(order.workspace))
        if not isinstance(order, Start | agent.Compact | agent.CopyIn | agent.HandOff):
            return order
        if order.setup.read_only and not local.abilities.guests:
            raise LastwordError(notices.words(notices.no_guests(local.title)))
        if order.setup.planning and not local.abilities.planning:
            raise LastwordError(notices.words(notices.no_planning(local.title)))
        workspace = self._folders.workspace(order.setup.workspace)
        order = replace(order, setup=replace(order.setup, workspace=workspace))
        if isinstance(order, Start):
            inputs = await self._remote_calls.download_attachments(
                order.id, order.inputs, workspace
            )
            return replace(order, inputs=inputs)
        return order

    async def _steer(self, open_order: _OpenOrder, order: Steer) -> None:
        """Download the attachments of new input, and pass it to the agent.

        If that fails, the input is never `Seen`. It then gets a run of its own, which reports why.
        """
        async with open_order.lock:
            if (
                open_order.handle
                and open_order.remote_path
                and open_order.handle.agent.abilities.steer
            ):
                with suppress(LastwordError):
                    workspace = self._folders.workspace(open_order.remote_path)
                    inputs = await self._remote_calls.download_attachments(
                        order.run, order.inputs, workspace
                    )
                    open_order.handle.send(Steer(order.run, inputs))
        open_order.pending_steers -= 1
        open_order.replies.flush()

    async def _answer_call(self, call: Call, id: str) -> None:
        """Answer a call. An unexpected error must not end the worker, and so every other run."""
        try:
            self._send(await self._carry_out(call, id), id)
        except Exception:
            log.exception("The bot's call %s raised an unexpected error.", type(call).__name__)
            reason = f"The worker {self._folders.worker} met a fault, and its log has the cause."
            self._send(Rejected(reason), id)

    async def _carry_out(self, call: Call, id: str) -> Body:
        match call:
            case RunGit():
                return await self._remote_calls.run_git(call)
            case UseCheckpoints():
                return await self._remote_calls.use_checkpoints(call)
            case SendFile():
                return await self._remote_calls.send_file(call, id)
            case DeleteConversations():
                agents = [handle.agent for handle in self._handles.values()]
                return await self._remote_calls.delete_conversations(call, agents)

    def _report(self, id: str, event: AgentEvent) -> None:
        open_order = self._open_orders[id]
        if open_order.remote_path and isinstance(event, agent.HandedOff):
            event = replace(event, workspace=self._folders.checkout(open_order.remote_path))
        if isinstance(event, agent.Opened):
            event = replace(event, folder=open_order.local_path)
        self._send(event, id)
        if isinstance(event, TerminalEvent):
            del self._open_orders[id]
            self._free_slot(open_order.ticket, ran=True)

    def _free_slot(self, ticket: str, *, ran: bool) -> None:
        if finished := self.runs.pop(ticket, None):
            finished.set_result(ran)
            self._on_slot_freed()

    def _send(self, body: Body, ref: str = "", agent: str = "") -> None:
        if self.transport:
            self.transport.send(body, ref, agent)
