"""The base class that reads the engine's messages to an agent, and calls a method for each.

The engine gives the *orders* (types/agent.py), and the agent carries them out. `Start` begins a
*run*, which is one stretch of the model's work, and `Steer`, `Reply` and `Abort` go to a run in
progress. Every other order is a *request* with a single answer, such as `ListModels`.

The agent answers with *events*, such as `ToolCall` and `Ended`. A *report* is an event together
with the id of its order. A run sends its events through a `Line` (run_context.py).
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from ..notices import UNEXPECTED_FAILURE
from ..types import agent
from ..types.agent import (
    AgentError,
    Died,
    Ended,
    Failure,
    FailureKind,
    Input,
    Order,
    Reply,
    Setup,
    Start,
    TerminalEvent,
)
from ..types.agent_base import Reports
from ..utils.errors import LastwordError
from ..utils.text import one_line_error
from .process import ProcessExited, RpcError
from .run_context import Line

log = logging.getLogger(__name__)

Work = Coroutine[Any, Any, TerminalEvent]


class AgentRun(Protocol):
    """A run in progress, which takes the orders that follow its `Start`."""

    def steer(self, inputs: Sequence[Input]) -> None: ...
    def reply(self, reply: Reply) -> object: ...
    def abort(self) -> None: ...


RunT = TypeVar("RunT", bound=AgentRun)


class Dispatcher(ABC, Generic[RunT]):
    """Gives each run and each request a task, and reports how that task ends.

    A subclass says how its agent does a run, and implements one method for each request that the
    agent's abilities allow. Those methods raise `AgentError` with a message for the chat.
    """

    def __init__(
        self, reports: Reports, spawn: Callable[[Work], asyncio.Task[TerminalEvent]]
    ) -> None:
        self.runs: dict[str, RunT] = {}  # by order id, as are the next two
        self._tasks: dict[str, asyncio.Task[TerminalEvent]] = {}
        self._aborted: set[str] = set()
        self._reports = reports
        self._spawn = spawn

    async def serve(self, orders: AsyncIterator[Order]) -> None:
        async for order in orders:
            self._dispatch(order)

    # Runs

    @abstractmethod
    def create_run(self, start: Start, line: Line) -> RunT:
        """Return the object that takes the run's further orders. It must not wait for anything."""

    @abstractmethod
    async def execute(self, run: RunT, start: Start) -> Ended | Died:
        """Do the work of a run."""

    def stops_by_itself(self, run: RunT) -> bool:
        """Return whether `run.abort()` is enough to end a run. If not, its task is cancelled."""
        return False

    def after_abort(self, run_id: str) -> None:
        """Stop the commands that a run left behind. The run itself may have ended already."""

    # Requests. `types/agent.py` documents each one: see `ListModels` for `list_models`, and so on.

    async def compact(self, order: agent.Compact, line: Line) -> Ended:
        raise NotImplementedError

    def stop_background(self, conversation: str, command: str | None) -> int:
        """Carry out a `Close`, and return how many commands and sub-agents it stopped."""
        raise NotImplementedError

    async def list_models(self) -> agent.Models:
        raise NotImplementedError

    async def read_limits(self) -> agent.Limits:
        raise NotImplementedError

    async def list_skills(self, workspace: Path) -> agent.Skills:
        raise NotImplementedError

    async def list_cli_threads(self, workspace: Path) -> agent.CliThreads:
        raise NotImplementedError

    async def copy_in(self, conversation: str, setup: Setup, cli_thread: str) -> agent.CopiedIn:
        raise NotImplementedError

    async def hand_off(self, conversation: str, setup: Setup) -> agent.HandedOff:
        raise NotImplementedError

    def _dispatch(self, order: Order) -> None:
        match order:
            case Start(id):
                line = Line(self._reports, id, hold_writes=order.hold_writes)
                run = self.runs[id] = self.create_run(order, line)
                self._begin(id, self.execute(run, order))
            case agent.Steer(id, inputs) if id in self.runs:
                self.runs[id].steer(inputs)
            case Reply(id) if id in self.runs:
                self.runs[id].reply(order)
            case agent.Abort(id):
                self._abort(id)
            case agent.Close(id, conversation, command):
                self._reports.send(agent.Closed(self.stop_background(conversation, command)), id)
            case agent.Compact(id):
                self._begin(id, self.compact(order, Line(self._reports, id)))
            case agent.ListModels(id):
                self._begin(id, self.list_models())
            case agent.ReadLimits(id):
                self._begin(id, self.read_limits())
            case agent.ListSkills(id, workspace):
                self._begin(id, self.list_skills(workspace))
            case agent.ListCliThreads(id, workspace):
                self._begin(id, self.list_cli_threads(workspace))
            case agent.CopyIn(id, conversation, setup, cli_thread):
                self._begin(id, self.copy_in(conversation, setup, cli_thread))
            case agent.HandOff(id, conversation, setup):
                self._begin(id, self.hand_off(conversation, setup))

    def _begin(self, id: str, work: Work) -> None:
        task = self._tasks[id] = self._spawn(_catch_errors(work))
        task.add_done_callback(partial(self._finish, id))
        task.add_done_callback(lambda _: work.close())  # in case the task never started

    def _abort(self, id: str) -> None:
        task = self._tasks.get(id)
        if task and not task.done():
            self._aborted.add(id)
            if run := self.runs.get(id):
                run.abort()
            if not (run and self.stops_by_itself(run)):
                task.cancel()
        self.after_abort(id)

    def _finish(self, id: str, task: asyncio.Task[TerminalEvent]) -> None:
        del self._tasks[id]
        self.runs.pop(id, None)
        if not task.cancelled():
            self._reports.send(task.result(), id)
        elif id in self._aborted:
            self._reports.send(Ended(), id)
        # Any other task was cancelled because the whole agent is stopping. It gets no report, so
        # that the supervisor counts it as `Died`.
        self._aborted.discard(id)


async def _catch_errors(work: Work) -> TerminalEvent:
    """Return the result of the work, or else the event that reports its error."""
    try:
        return await work
    except ProcessExited:
        return Died()
    except AgentError as error:
        return Ended(Failure(FailureKind.OTHER, str(error)))
    except (RpcError, LastwordError) as error:
        return Ended(Failure(FailureKind.OTHER, one_line_error(str(error))))
    except Exception:
        log.exception("A run or request of the agent raised an unexpected error.")
        return Ended(UNEXPECTED_FAILURE)
