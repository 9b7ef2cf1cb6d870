"""The base class of an agent, and the stream of reports that it writes."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..utils.errors import LastwordError
from .agent import AgentEvent, Order, Report
from .check_result import Finding


class Reports:
    """The stream that an agent writes. Nothing here waits."""

    def __init__(self) -> None:
        self._queue: asyncio.Queue[Report] = asyncio.Queue()
        self._number = 0

    def send(self, news: AgentEvent, about: str | None = None) -> None:
        self._number += 1
        self.forward(Report(self._number, news, about))

    def forward(self, report: Report) -> None:
        """For a report that was numbered elsewhere, such as at the far end of a pipe."""
        if not (isinstance(report, Report) and isinstance(report.news, AgentEvent)):
            raise TypeError(f"An agent reports news, such as Said or Ended, and not {report!r}.")
        self._queue.put_nowait(report)

    async def next(self) -> Report:
        return await self._queue.get()

    def rest(self) -> list[Report]:
        """Those that have not been read."""
        return [self._queue.get_nowait() for _ in range(self._queue.qsize())]


@dataclass(frozen=True, slots=True)
class AgentAbilities:
    """What an agent can do beyond `Start`, `Reply` and `Abort`. It gets no other orders."""

    steer: bool = False
    compact: bool = False
    background: bool = False  # `Close`
    models: bool = False  # `ListModels`
    limits: bool = False  # `ReadLimits`
    skills: bool = False  # `ListSkills`, and `Input.skill`
    review: bool = False  # `Start.review`
    cli_threads: bool = False  # `ListCliThreads` and `CopyIn`
    handoff: bool = False  # `HandOff`
    guests: bool = False  # it obeys `Setup.read_only`


class Agent(ABC):
    """What does the work. Only `name` and `run` have no default."""

    name: str  # for `agent.name`, the database and /healthz
    abilities = AgentAbilities()
    prompt = ""  # its own paragraph of the instructions

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return self.name.capitalize()

    def configure(self, section: Mapping[str, Any]) -> None:
        """Given `[agents.NAME]` of the settings, before `run`. Raises `LastwordError`."""
        if section:
            raise LastwordError(
                f"The agent {self.name} has no settings. Remove agents.{self.name}."
            )

    async def check(self) -> Sequence[Finding]:
        """For `lastword doctor`. It must be safe beside a running bot."""
        return ()

    @abstractmethod
    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        """Until cancelled. It must go on reading orders while it works.

        If it raises, its runs count as `Died` and it is started again. A `LastwordError` before
        its first `Ready` says that it is not fit for work, and why.
        """
