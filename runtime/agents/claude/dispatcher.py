"""Hands each order to the run or the processes that it is for."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import Any

from ...prompting.templates import PromptTemplates
from ...types import agent
from ...types.agent import Compact, Died, Ended, Failure, FailureKind, Order, Start, TerminalEvent
from ...types.agent_base import Reports
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ...utils.text import one_line_error
from ..run_context import Line
from .pool import SessionPool
from .process import ProcessExited
from .run import ClaudeRun

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self,
        pool: SessionPool,
        reports: Reports,
        templates: PromptTemplates,
        clock: Clock,
        tasks: Tasks,
        stall_timeout_s: float,
    ) -> None:
        self.pool = pool
        self.runs: dict[str, ClaudeRun] = {}
        self._reports = reports
        self._templates = templates
        self._clock = clock
        self._tasks = tasks
        self._stall_timeout_s = stall_timeout_s
        self._work: dict[str, asyncio.Task[TerminalEvent]] = {}
        self._last: dict[str, Start] = {}  # of each conversation

    async def serve(self, orders: AsyncIterator[Order]) -> None:
        async for order in orders:
            self._take(order)

    def _take(self, order: Order) -> None:
        match order:
            case Start(id) | Compact(id):
                turn = None
                if isinstance(order, Start):
                    self._last[order.conversation], turn = order, order.turn
                self.runs[id] = ClaudeRun(
                    Line(self._reports, id), turn, self._templates, self._clock
                )
                self._begin(id, self._run(self.runs[id], order))
            case agent.Steer(id, inputs) if id in self.runs:
                self.runs[id].steer(inputs)
            case agent.Reply(id) if id in self.runs:
                self.runs[id].reply(order)
            case agent.Abort(id):
                self._abort(id)
            case agent.Close(id, conversation, command):
                count = self._stop_commands(conversation, step=command)
                self._reports.send(agent.Closed(count), id)
            case agent.ListModels(id):
                self._begin(id, self._models())

    def _abort(self, id: str) -> None:
        """The run may have ended, but what it started may not have."""
        if run := self.runs.get(id):
            run.abort()
            if not any(each.run is run for each in self.pool.sessions):
                self._work[id].cancel()
        for start in (each for each in self._last.values() if each.id == id):
            self._stop_commands(start.conversation, turn=start.turn)

    def _stop_commands(
        self, conversation: str, *, step: str | None = None, turn: int | None = None
    ) -> int:
        sessions = (each for each in self.pool.of(conversation) if each.background)
        return sum(each.background.stop(each.process, step=step, turn=turn) for each in sessions)

    def _begin(self, id: str, work: Coroutine[Any, Any, TerminalEvent]) -> None:
        task = self._work[id] = self._tasks.spawn(_or_failure(work))
        task.add_done_callback(partial(self._finished, id))
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts

    def _finished(self, id: str, task: asyncio.Task[TerminalEvent]) -> None:
        del self._work[id]
        run = self.runs.pop(id, None)
        if not task.cancelled():
            self._reports.send(task.result(), id)
        elif run and run.line.aborted:  # else the whole agent is ending, and it counts as `Died`
            self._reports.send(Ended(), id)

    async def _run(self, run: ClaudeRun, order: Start | Compact) -> TerminalEvent:
        async with self.pool.session(order.conversation, order.setup) as session:
            notes, inputs = ([order.note], order.inputs) if isinstance(order, Start) else ([], ())
            if session.history.empty and isinstance(order, Compact):
                raise LastwordError("Claude Code no longer has this conversation's thread.")
            if session.history.empty:
                notes.insert(0, await run.line.transcript())
            async with session.bind(run, order.setup):
                try:
                    return await run.work(
                        session.process, session.history, notes, inputs, self._stall_timeout_s
                    )
                except Exception:
                    session.close()
                    raise
                finally:
                    if run.line.aborted and run.turn is not None:  # it may have begun one since
                        self._stop_commands(order.conversation, turn=run.turn)

    async def _models(self) -> TerminalEvent:
        return agent.Models(await self.pool.models())


async def _or_failure(work: Coroutine[Any, Any, TerminalEvent]) -> TerminalEvent:
    try:
        return await work
    except ProcessExited:
        return Died()
    except LastwordError as error:
        cause = one_line_error(str(error))
    except Exception as error:
        log.exception("A run of Claude Code met a fault.")
        cause = f"the bot met a {type(error).__name__}, and its log has the cause"
    return Ended(Failure(FailureKind.OTHER, cause))
