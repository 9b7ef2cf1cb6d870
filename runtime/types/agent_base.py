"""`Agent`, the base class of every agent, and the queue to which an agent writes its reports."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..utils.errors import LastwordError
from .agent import AgentEvent, Order, Report
from .check_result import Finding


class Reports:
    """The queue of reports from an agent to the engine. Writing to it never blocks."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[Report] = asyncio.Queue()
        self._number = 0

    def send(self, event: AgentEvent, order_id: str | None = None) -> None:
        """Report an event. `order_id` names the run or request that it belongs to, if any."""
        self._number += 1
        self.forward(Report(self._number, event, order_id))

    def forward(self, report: Report) -> None:
        """Pass on a report that was numbered elsewhere, such as in another process."""
        if not (isinstance(report, Report) and isinstance(report.event, AgentEvent)):
            raise TypeError(f"An agent reports events, such as Said or Ended, and not {report!r}.")
        self._queue.put_nowait(report)

    async def next(self) -> Report:
        return await self._queue.get()

    def drain(self) -> list[Report]:
        """Remove and return all unread reports."""
        return [self._queue.get_nowait() for _ in range(self._queue.qsize())]


@dataclass(frozen=True, slots=True)
class AgentAbilities:
    """The optional features that an agent supports.

    Every agent gets `Start`, `Reply` and `Abort`. It gets another order only if it sets the flag.
    """

    steer: bool = False  # `Steer`
    compact: bool = False  # `Compact`
    background: bool = False  # `Close`
    models: bool = False  # `ListModels`
    limits: bool = False  # `ReadLimits`
    skills: bool = False  # `ListSkills`, and `Input.skill`
    review: bool = False  # `Start.review`
    cli_threads: bool = False  # `ListCliThreads` and `CopyIn`
    handoff: bool = False  # `HandOff`
    guests: bool = False  # the agent obeys `Setup.read_only`
    assistant: bool = False  # the agent obeys `Setup.assistant`
    planning: bool = False  # the agent obeys `Setup.planning`
    # The agent obeys `Start.hold_writes`, and reports each command and edit as a `WorkStep`.
    hold_writes: bool = False


class Agent(ABC):
    """A program that drives a model to answer a conversation, such as Codex or Claude Code.

    A subclass must set `name` and implement `run`.
    """

    name: str  # as used in the setting `agent.name`, the database and /healthz
    abilities = AgentAbilities()
    prompt = ""  # a paragraph that the agent adds to the model's instructions

    @property
    def title(self) -> str:
        """The agent's name as it is written in messages to people."""
        return self.name.capitalize()

    def configure(self, section: Mapping[str, Any]) -> None:
        """Apply the `[agents.NAME]` settings, before `run`. Raise `LastwordError` if invalid."""
        if section:
            raise LastwordError(
                f"The agent {self.name} has no settings. Remove agents.{self.name}."
            )

    async def check(self) -> Sequence[Finding]:
        """Return the agent's findings for `lastword doctor`, which may run while the bot does."""
        return ()

    async def delete_conversations(self, threads: Mapping[str, Sequence[str]]) -> None:  # noqa: B027
        """Delete all that the agent keeps of these conversations, for /forget.

        `threads` has the address of each, with the ids of the threads that the bot still knows.
        Some may be another agent's, or gone. This may be called while `run` is not running, and is
        called again if it raises.
        """

    @abstractmethod
    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        """Carry out orders until cancelled. Keep reading new orders while runs are in progress.

        If this raises, the agent's runs count as `Died` and it is called again. To say that the
        agent cannot work at all, raise `LastwordError` with the reason before reporting `Ready`.
        """
