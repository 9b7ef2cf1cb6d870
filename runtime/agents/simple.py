"""The short way to an agent: one method that does the work of a run."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import AsyncIterator
from functools import partial

from ..types.agent import (
    Abort,
    Died,
    Ended,
    Failure,
    FailureKind,
    Order,
    Ready,
    Reply,
    Start,
    Steer,
)
from ..types.agent_base import Agent, Reports
from .run_context import Line

log = logging.getLogger(__name__)


class SimpleAgent(Agent):
    """Each run is a task, which an abort cancels. Its abilities may be `steer` and `guests`."""

    @abstractmethod
    async def work(self, start: Start, line: Line) -> Ended | Died | None:
        """Until a reply releases, or the model has no more to say. None stands for `Ended()`."""

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        lines: dict[str, Line] = {}
        tasks: dict[str, asyncio.Task[Ended | Died]] = {}

        def finish(run: str, task: asyncio.Task[Ended | Died]) -> None:
            del tasks[run]
            # A run that is cancelled along with the agent has no ending: it counts as `Died`.
            if lines.pop(run).aborted or not task.cancelled():
                reports.send(Ended() if task.cancelled() else task.result(), run)

        reports.send(Ready())
        async with asyncio.TaskGroup() as group:
            async for order in orders:
                match order:
                    case Start(id):
                        lines[id] = Line(reports, id)
                        tasks[id] = group.create_task(self._contained(order, lines[id]))
                        tasks[id].add_done_callback(partial(finish, id))
                    case Steer(run, inputs) if run in lines:
                        lines[run].steer(inputs)
                    case Reply(run) if run in lines:
                        lines[run].reply(order)
                    case Abort(run) if run in tasks:
                        tasks[run].cancel()
                        lines[run].abort()

    async def _contained(self, start: Start, line: Line) -> Ended | Died:
        """A fault ends just this run. Only the log has its message, which may be secret."""
        try:
            ending = await self.work(start, line) or Ended()
            if not isinstance(ending, Ended | Died):
                raise TypeError(f"`work` gives Ended, Died or None, and not {ending!r}.")
        except Exception as error:
            log.exception("The agent %s raised.", self.title)
            cause = f"{self.title} raised {type(error).__name__}, and the log has the cause"
            return Ended(Failure(FailureKind.OTHER, cause))
        return ending
