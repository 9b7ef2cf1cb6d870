"""Carries out the engine's orders for Claude Code, each in a session from the pool."""

from collections.abc import Sequence

from ...prompting.templates import PromptTemplates
from ...types.agent import AgentError, Compact, Ended, Input, Models, Setup, Start
from ...types.agent_base import Reports
from ...utils.clock import Clock
from ...utils.tasks import Tasks
from ..dispatcher import Dispatcher
from ..run_context import Line
from .pool import SessionPool
from .run import ClaudeRun
from .session import ClaudeSession


class ClaudeDispatcher(Dispatcher[ClaudeRun]):
    def __init__(
        self,
        pool: SessionPool,
        reports: Reports,
        templates: PromptTemplates,
        clock: Clock,
        tasks: Tasks,
        stall_timeout_s: float,
    ) -> None:
        super().__init__(reports, tasks.spawn)
        self.pool = pool
        self._templates = templates
        self._clock = clock
        self._stall_timeout_s = stall_timeout_s
        self._last_start: dict[str, Start] = {}  # by conversation

    def create_run(self, start: Start, line: Line) -> ClaudeRun:
        alive = {session.conversation for session in self.pool.sessions}
        self._last_start = {
            conversation: last
            for conversation, last in self._last_start.items()
            if conversation in alive or last.id in self.runs
        } | {start.conversation: start}
        return ClaudeRun(line, start.turn, self._templates, self._clock)

    async def execute(self, run: ClaudeRun, start: Start) -> Ended:
        async with self.pool.session(start.conversation, start.setup) as session:
            notes = [start.note]
            if session.history.empty:
                notes.insert(0, await run.line.transcript())
            return await self._work(session, run, start.setup, notes, start.inputs)

    def stops_by_itself(self, run: ClaudeRun) -> bool:
        return any(session.run is run for session in self.pool.sessions)

    def after_abort(self, run_id: str) -> None:
        for start in self._last_start.values():
            if start.id == run_id:
                self._stop_commands(start.conversation, turn=start.turn)

    async def compact(self, order: Compact, line: Line) -> Ended:
        # To Claude Code, a compaction is one more run, which an abort must interrupt.
        run = self.runs[order.id] = ClaudeRun(line, None, self._templates, self._clock)
        async with self.pool.session(order.conversation, order.setup) as session:
            if session.history.empty:
                raise AgentError("Claude Code no longer has this conversation's thread.")
            return await self._work(session, run, order.setup)

    def stop_background(self, conversation: str, command: str | None) -> int:
        return self._stop_commands(conversation, step=command)

    async def list_models(self) -> Models:
        return Models(await self.pool.models())

    async def _work(
        self,
        session: ClaudeSession,
        run: ClaudeRun,
        setup: Setup,
        notes: Sequence[str] = (),
        inputs: Sequence[Input] = (),
    ) -> Ended:
        async with session.bind(run, setup):
            try:
                return await run.work(
                    session.process, session.history, notes, inputs, self._stall_timeout_s
                )
            except Exception:
                session.close()
                raise
            finally:
                # The run may have started a command while the interrupt was on its way.
                if run.line.aborted and run.turn is not None:
                    self._stop_commands(session.conversation, turn=run.turn)

    def _stop_commands(
        self, conversation: str, *, step: str | None = None, turn: int | None = None
    ) -> int:
        return sum(
            session.background.stop(session.process, step=step, turn=turn)
            for session in self.pool.sessions_of(conversation)
            if session.background
        )
