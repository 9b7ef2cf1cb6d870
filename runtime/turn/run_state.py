"""One run of the agent, as its turn sees it: what is under way, and whether it has stalled."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from ..agents.supervisor import AgentHandle, new_id
from ..outbox import status
from ..types import agent
from ..types.agent import Abort, AgentEvent, Input, Reply, Steer, TerminalEvent
from ..utils.clock import Clock

Spawn = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Run:
    def __init__(self, link: AgentHandle, spawn: Spawn, clock: Clock) -> None:
        self.id = new_id()
        self.aborted = False
        self.queued = False
        self._link = link
        self._spawn = spawn
        self._clock = clock
        self._steps: dict[str, str] = {}
        self._background: set[str] = set()  # the steps that the model went on without
        self._unanswered: set[str] = set()
        self._errands: dict[str, asyncio.Task[None]] = {}  # each finds the reply to a request
        self._released = False
        self._heard_at = clock.monotonic()
        self._over = asyncio.Event()

    @property
    def step(self) -> str | None:
        """The latest that is under way, as Markdown."""
        return next(reversed(self._steps.values()), None)

    def note(self, news: AgentEvent) -> None:
        self._heard_at = self._clock.monotonic()
        self.queued = isinstance(news, agent.Queued)
        match news:
            case agent.WorkStep(id, kind, text, ok=None):
                self._steps[id] = status.describe(kind, text)
            case agent.WorkStep(id):
                self._steps.pop(id, None)
            case agent.ToolCall(id) | agent.ApprovalWanted(id) | agent.QuestionAsked(id):
                self._unanswered.add(id)
            case agent.Withdrawn(id):
                self._unanswered.discard(id)
                if errand := self._errands.pop(id, None):
                    errand.cancel()
            case _ if isinstance(news, TerminalEvent):
                self._steps.clear()
                self._over.set()

    def left_running(self, step: str) -> None:
        self._background.add(step)

    def steer(self, inputs: tuple[Input, ...]) -> None:
        self._link.send(Steer(self.id, inputs))

    def find_reply(self, request: str, errand: Coroutine[Any, Any, None]) -> None:
        """The errand is cancelled if the request is withdrawn, or the run aborted."""
        self._errands[request] = self._spawn(errand)

    def reply(self, reply: Reply) -> None:
        self._heard_at = self._clock.monotonic()
        self._released |= reply.releases
        self._unanswered.discard(reply.to)
        self._errands.pop(reply.to, None)
        self._link.send(reply)

    def abort(self) -> None:
        if not self.aborted:
            self.aborted = True
            self._over.set()
            self._link.send(Abort(self.id))
        while self._errands:
            self._errands.popitem()[1].cancel()

    async def stalls(self, timeout_s: float) -> bool:
        """Waits until it has, or is over. Waiting for someone or something is no stall."""
        while not await self._clock.wait(
            self._heard_at + timeout_s - self._clock.monotonic(), self._over
        ):
            if self._clock.monotonic() - self._heard_at >= timeout_s:
                if self._released or not (
                    self._steps.keys() - self._background or self._unanswered or self.queued
                ):
                    return True
                self._heard_at = self._clock.monotonic()
        return False
