"""Surrounds each run of an agent on this machine with checkpoints of its workspace.

No write may come before the checkpoint, and a person may edit files while the model thinks. So an
agent with the `hold_writes` ability starts at once, and asks before each command or edit. It gets
its reply after a scan, and a call of a bot's tool waits for a scan too. Any other agent gets the
run only when the first checkpoint has been made.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..message_tool import is_message
from ..types import agent
from ..types.agent import AgentEvent, Order, Reply, Request, Start, TerminalEvent, ToolCall
from ..types.agent_base import Agent
from ..utils.clock import Clock
from ..utils.secrets import scrub
from ..utils.tasks import Tasks
from ..workspace.checkpoints import Checkpoints
from ..workspace.checkpoints.journal import HEARTBEAT_S
from ..workspace.checkpoints.recording import Recording, Step
from ..workspace.ref import WorkspaceRef
from .supervisor import AgentHandle

log = logging.getLogger(__name__)

LATE_REPORT_S = 5  # The report of a step's start may arrive this long after its first write.
_UNREPORTED = "unreported"  # the id of a step that lasts for the rest of the run
_READING_STEPS = ("search", "compaction")


class CheckpointingHandle(AgentHandle):
    """An `AgentHandle` whose runs can be undone. A worker does this for its own workspaces."""

    def __init__(self, local: Agent, checkpoints: Checkpoints, clock: Clock, tasks: Tasks) -> None:
        super().__init__(local, clock)
        self._checkpoints = checkpoints
        self._tasks = tasks
        self._runs: dict[str, _RecordedRun] = {}  # by order id
        self._last_turns: dict[str, int] = {}  # by conversation

    def begin(self, order: Start | Request, listener: Callable[[AgentEvent], None]) -> None:
        if not (isinstance(order, Start) and _can_write_here(order.setup)):
            super().begin(order, listener)
            return
        continues = order.recovers or self._last_turns.get(order.conversation) == order.turn
        self._last_turns[order.conversation] = order.turn
        recording = Recording(order.conversation, order.turn, scrub(order.setup.title), continues)
        order = replace(order, hold_writes=self.agent.abilities.hold_writes)
        touch = partial(self._checkpoints.touch, order.setup.workspace, recording)
        run = self._runs[order.id] = _RecordedRun(order, recording, listener, touch)
        super().begin(order, run.on_event)
        self._tasks.spawn(self._record(run))

    @property
    def idle(self) -> bool:
        return super().idle and not any(run.held_orders for run in self._runs.values())

    def _enqueue(self, order: Order) -> None:
        run = self._runs.get(order.id if isinstance(order, Start | Request) else order.run)
        if run and isinstance(order, Reply):
            run.answered(order.to)
        if run and run.held_orders is not None:
            run.held_orders.append(order)
        else:
            super()._enqueue(order)

    async def _record(self, run: "_RecordedRun") -> None:
        workspace, checkpoints = run.start.setup.workspace, self._checkpoints
        under_way = run.has_reported if run.start.hold_writes else None
        try:
            async with checkpoints.record(workspace, run.recording, under_way):
                while not run.has_ended:
                    if not run.needs_scan.is_set():
                        self._go_ahead(run)
                    if await self._clock.wait(HEARTBEAT_S, run.needs_scan) and not run.has_ended:
                        run.needs_scan.clear()
                        if not run.recording.problem:
                            await checkpoints.scan(workspace)
                    run.beat()
        except Exception:  # A fault in the checkpoints must not cost the turn.
            log.exception("The checkpoint of a turn hit an unexpected error.")
            run.recording.problem = "The bot met a fault, and its log has the cause."
        finally:
            del self._runs[run.start.id]
        self._go_ahead(run)
        while not run.has_ended:  # After a fault, nothing is scanned, so nothing need wait.
            await run.needs_scan.wait()
            run.needs_scan.clear()
            self._go_ahead(run)

    def _go_ahead(self, run: "_RecordedRun") -> None:
        """Pass on whatever has been waiting for a scan."""
        orders, run.held_orders = run.held_orders or [], None
        for order in orders:
            if not run.has_ended or isinstance(order, agent.Abort):
                super()._enqueue(order)
        for reply in run.resume():
            super()._enqueue(reply)


def _can_write_here(setup: agent.Setup) -> bool:
    """Return whether a run may change files on this machine. A guest's may, with an approval."""
    return not (setup.assistant or setup.planning or WorkspaceRef.parse(setup.workspace).is_remote)


class _RecordedRun:
    """Passes on one run's events, and notes in its recording when it may be writing."""

    def __init__(
        self,
        start: Start,
        recording: Recording,
        listener: Callable[[AgentEvent], None],
        touch: Callable[[], None],
    ) -> None:
        self.start = start
        self.recording = recording
        self.held_orders: list[Order] | None = None if start.hold_writes else []
        self.has_ended = False
        self.has_reported = asyncio.Event()
        self.needs_scan = asyncio.Event()
        self._listener = listener
        self._touch = touch
        self._approvals: set[str] = set()  # those that the run is waiting for
        self._resuming: list[Step] = []  # those whose approval has an answer that is still held
        self._paused_at = 0.0  # when it began to wait for them
        self._held_events: list[AgentEvent] = []
        self._wanted: dict[str, str] = {}  # the step of each unanswered `WriteWanted`, by its id
        self._steps: dict[str, Step] = {}  # those under way, by id
        self._not_before = time.time()  # No step that is yet to be reported began before this.
        self._was_warned = False

    def on_event(self, event: AgentEvent) -> None:
        """Pass an event on. A call of a bot's tool may write, so it waits for a scan."""
        self.has_reported.set()
        if isinstance(event, TerminalEvent):  # The calls that still wait will never be answered.
            self._wanted.clear()
            held, self._held_events = self._held_events, []
            for earlier in (it for it in held if not isinstance(it, ToolCall)):
                self._pass_on(earlier)
        if isinstance(event, agent.WriteWanted):
            self._wanted[event.id] = event.step
            self.needs_scan.set()
        elif isinstance(event, agent.Withdrawn) and event.id in self._wanted:
            del self._wanted[event.id]
        elif _may_write(event):
            self._held_events.append(event)
            self.needs_scan.set()
        elif self._held_events:
            self._held_events.append(event)
        else:
            self._pass_on(event)

    def resume(self) -> list[Reply]:
        """Note that the steps which waited for a scan begin only now, and return their replies."""
        if not (self.start.hold_writes or self.has_ended):  # Such an agent may report no steps.
            self._step_began(_UNREPORTED)
        while self._resuming:
            if (step := self._resuming.pop()).ended is None:
                step.began = time.time()
        held, self._held_events = self._held_events, []
        for event in held:
            self._pass_on(event)
        wanted, self._wanted = self._wanted, {}
        for id in wanted.values():
            if id in self._steps:
                self._steps[id].began = time.time()
            else:
                self._not_before = time.time()
        return [Reply(self.start.id, request, ok=True) for request in wanted]

    def beat(self) -> None:
        """Note on disk that the run may be writing now, in case the process is killed."""
        if self._steps and not self._approvals:
            self._touch()

    def answered(self, request: str) -> None:
        """Note that a tool call has its result, or that the wait for an approval is over.

        A person may edit files while an approval waits. So the wait is taken out of the steps, and
        the answer is held until those edits are in the checkpoint.
        """
        self._step_ended(request)
        if self._approvals == {request}:
            self._not_before = time.time()
            for id in self._steps.keys() - {_UNREPORTED}:
                step = self._steps.pop(id)
                step.ended = self._paused_at
                self._step_began(id, step.edits)
                self._resuming.append(self._steps[id])
            self.held_orders = self.held_orders or []
            self.needs_scan.set()
        self._approvals.discard(request)

    def _step_ended(self, id: str) -> None:
        if step := self._steps.pop(id, None):
            step.ended = time.time()
            self.needs_scan.set()

    def _pass_on(self, event: AgentEvent) -> None:
        match event:
            case agent.Requested():
                self._not_before = time.time()
            case ToolCall(id) if _may_write(event):
                self._step_began(id, late_s=0)
            case agent.WorkStep(kind="agent"):  # A sub-agent works on, and reports no steps.
                self._step_began(_UNREPORTED)
            case agent.WorkStep(id, kind, text, ok, only_reads=False) if kind not in _READING_STEPS:
                self._step_began(id, text if kind == "file_change" else "")
                if ok is not None:
                    self._step_ended(id)
            case agent.ApprovalWanted(id):
                self._paused_at = self._paused_at if self._approvals else time.time()
                self._approvals.add(id)
                self.needs_scan.set()
            case agent.Withdrawn(id) if id in self._approvals:
                self.answered(id)
            case _ if isinstance(event, TerminalEvent):
                for request in [*self._approvals]:
                    self.answered(request)
                for id in [*self._steps]:
                    self._step_ended(id)
                self.has_ended = True
                self.needs_scan.set()
        if (problem := self.recording.problem) and self._steps and not self._was_warned:
            self._was_warned = True
            self._listener(agent.NoCheckpoint(problem))
        self._listener(event)

    def _step_began(self, id: str, edits: str = "", late_s: float = LATE_REPORT_S) -> None:
        if id not in self._steps:
            began = max(self._not_before, time.time() - late_s)
            self._steps[id] = Step(began, edits=edits)
            self.recording.steps.append(self._steps[id])
            self._touch()


def _may_write(event: AgentEvent) -> bool:
    """Return whether the event is a call of a tool other than `message`."""
    return isinstance(event, ToolCall) and not is_message(event)
