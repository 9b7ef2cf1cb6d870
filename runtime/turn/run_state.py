"""Tracks one run of the agent for its turn: the steps under way, open requests, and stalls."""

import asyncio
from collections.abc import Callable

from ..agents.supervisor import AgentHandle, new_id
from ..types import agent
from ..types.agent import Abort, AgentEvent, Input, Reply, Start, Steer, TerminalEvent
from ..utils.clock import Clock
from .agent_faults import AgentAt
from .work_log import WorkLog


class RunState:
    def __init__(self, handle: AgentHandle, clock: Clock) -> None:
        self.id = new_id()
        self.aborted = False
        self.queued = False  # the run is waiting for a worker
        self.asked_for_approval = False  # so its later commands may run outside the sandbox
        self.agent = AgentAt(handle.agent.name, handle.agent.title)
        self.log = WorkLog()
        self._handle = handle
        self._clock = clock
        self._early_inputs: list[Input] | None = []  # steered in before `begin`, then None
        self._steps: set[str] = set()  # the ids of the steps under way
        self._background_steps: set[str] = set()
        self._unanswered: set[str] = set()  # the ids of the agent's open requests
        self._request_tasks: dict[str, asyncio.Task[None]] = {}
        self._held_replies: list[Reply] | None = None  # see `hold_replies`
        self._released = False
        self._last_activity = clock.monotonic()
        self._over = asyncio.Event()

    def observe(self, event: AgentEvent, folder: str) -> None:
        """Take note of an event. `folder` is the workspace's path on the agent's machine."""
        self.log.observe(event, folder)
        if isinstance(event, agent.StepOutput):
            return  # A server that logs in the background must not hide a stall.
        self._last_activity = self._clock.monotonic()
        self.queued = isinstance(event, agent.Queued)
        self.asked_for_approval |= isinstance(event, agent.ApprovalWanted)
        match event:
            case agent.Placed(worker, name):
                self.agent = AgentAt(name, self._handle.agent.title, worker)
            case agent.WorkStep(id, ok=None):
                self._steps.add(id)
            case agent.WorkStep(id):
                self._steps.discard(id)
            case agent.ToolCall(id) | agent.ApprovalWanted(id) | agent.QuestionAsked(id):
                self._unanswered.add(id)
            case agent.Withdrawn(id):
                self._unanswered.discard(id)
                if task := self._request_tasks.pop(id, None):
                    task.cancel()
            case _ if isinstance(event, TerminalEvent):
                self._steps.clear()
                self._over.set()

    def moved_to_background(self, step: str) -> None:
        """Stop counting this step as a reason for the agent to be silent."""
        self._background_steps.add(step)

    def begin(self, start: Start, listener: Callable[[AgentEvent], None]) -> None:
        """Give the run to the agent, followed by any input that was steered in meanwhile."""
        early, self._early_inputs = self._early_inputs, None
        self._last_activity = self._clock.monotonic()
        self._handle.begin(start, listener)
        if early:
            self.steer(tuple(early))

    def steer(self, inputs: tuple[Input, ...]) -> None:
        if self._early_inputs is None:
            self._handle.send(Steer(self.id, inputs))
        else:
            self._early_inputs += inputs

    def track_request(self, request: str, task: asyncio.Task[None]) -> None:
        """Cancel the task that serves a request if the request is withdrawn or the run aborted."""
        self._request_tasks[request] = task

    def reply(self, reply: Reply) -> None:
        self._last_activity = self._clock.monotonic()
        self._released |= reply.releases
        self._unanswered.discard(reply.to)
        self._request_tasks.pop(reply.to, None)
        if self._held_replies is None:
            self._handle.send(reply)
        else:
            self._held_replies.append(reply)

    def hold_replies(self) -> None:
        """Keep further replies from the agent, in order, until `send_held_replies`."""
        self._held_replies = self._held_replies or []

    def send_held_replies(self) -> None:
        held, self._held_replies = self._held_replies, None
        for reply in held or ():
            self._handle.send(reply)

    def abort(self) -> None:
        if not self.aborted:
            self.aborted = True
            self._over.set()
            if self._early_inputs is None:
                self._handle.send(Abort(self.id))
        while self._request_tasks:
            self._request_tasks.popitem()[1].cancel()

    async def wait_for_stall(self, timeout_s: float) -> bool:
        """Wait until the agent stalls and return True, or until the run ends and return False.

        A stall is `timeout_s` of silence. Before the release, silence does not count while a step
        is running, a request is open or the run is waiting for a worker.
        """
        while not await self._clock.wait(timeout_s - self._silent_for(), self._over):
            if self._silent_for() >= timeout_s:
                waits = self._steps - self._background_steps or self._unanswered or self.queued
                if self._released or not waits:
                    return True
                self._last_activity = self._clock.monotonic()
        return False

    def _silent_for(self) -> float:
        return self._clock.monotonic() - self._last_activity
