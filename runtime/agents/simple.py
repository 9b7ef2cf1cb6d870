"""`SimpleAgent`, the base class for a custom agent that needs only one method."""

import asyncio
import logging
from abc import abstractmethod
from collections.abc import AsyncIterator

from ..types.agent import Died, Ended, Failure, FailureKind, Order, Ready, Start
from ..types.agent_base import Agent, Reports
from .dispatcher import Dispatcher
from .run_context import Line

log = logging.getLogger(__name__)


class SimpleAgent(Agent):
    """An agent that calls `work` in a new task for each run. An abort cancels that task.

    Of the abilities, it may have only `steer`, `guests`, `assistant`, `planning` and `hold_writes`.
    """

    @abstractmethod
    async def work(self, start: Start, line: Line) -> Ended | Died | None:
        """Do one run, until a reply releases it or the model has no more to say.

        Returning None is the same as returning `Ended()`.
        """

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        reports.send(Ready())
        async with asyncio.TaskGroup() as group:
            await _SimpleDispatcher(self, reports, group).serve(orders)


class _SimpleDispatcher(Dispatcher[Line]):
    def __init__(self, agent: SimpleAgent, reports: Reports, group: asyncio.TaskGroup) -> None:
        super().__init__(reports, group.create_task)
        self._agent = agent

    def create_run(self, start: Start, line: Line) -> Line:
        return line

    async def execute(self, run: Line, start: Start) -> Ended | Died:
        try:
            ending = await self._agent.work(start, run) or Ended()
            if not isinstance(ending, Ended | Died):
                raise TypeError(f"`work` gives Ended, Died or None, and not {ending!r}.")
        except Exception as error:
            # The error's message may hold a secret, so only the log gets it.
            title = self._agent.title
            log.exception("The agent %s raised.", title)
            cause = f"{title} raised {type(error).__name__}, and the log has the cause"
            return Ended(Failure(FailureKind.OTHER, cause))
        return ending
