"""Carries out the engine's orders for Codex, each in the session of its conversation."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

from ...types import agent
from ...types.agent import AgentError, Died, Ended, Order, Setup, Start
from ...types.agent_base import Reports
from ...utils.clock import Timer
from ..dispatcher import Dispatcher
from ..process import ProcessExited, RpcError
from ..run_context import Line
from . import handoff, methods
from .review import ReviewRun
from .run import CodexRun
from .session import CodexSession
from .supervisor import CodexSupervisor

_LIMITS_TIMEOUT_S = 3


class CodexDispatcher(Dispatcher[CodexRun]):
    def __init__(self, codex: CodexSupervisor, reports: Reports) -> None:
        super().__init__(reports, codex.tasks.spawn)
        self._codex = codex
        # By conversation. A session lives while a run, a loaded thread or a timer refers to it.
        self._sessions: WeakValueDictionary[str, CodexSession] = WeakValueDictionary()
        self._unload_timers: dict[CodexSession, Timer] = {}  # shared by all sessions

    async def serve(self, orders: AsyncIterator[Order]) -> None:
        try:
            await super().serve(orders)
        finally:
            for timer in self._unload_timers.values():
                timer.cancel()

    def create_run(self, start: Start, line: Line) -> CodexRun:
        run_type = CodexRun if start.review is None else ReviewRun
        return run_type(self._session(start.conversation), start, line)

    async def execute(self, run: CodexRun, start: Start) -> Ended | Died:
        return await run.run()

    def stops_by_itself(self, run: CodexRun) -> bool:
        return run.connected

    def after_abort(self, run_id: str) -> None:
        for session in list(self._sessions.values()):
            session.abort_ended(run_id)

    async def compact(self, order: agent.Compact, line: Line) -> Ended:
        await self._session(order.conversation).compact(order.setup, line)
        return Ended()

    def stop_background(self, conversation: str, command: str | None) -> int:
        return self._session(conversation).stop_background(command)

    async def list_models(self) -> agent.Models:
        server = await self._codex.reachable()
        try:
            listed = await server.models(fresh=True)
        except (ProcessExited, RpcError) as error:
            cause = str(error) or "it exited"
            raise AgentError(f"Codex cannot list its models: {cause}.") from None
        models = tuple(
            agent.Model(
                model["id"],
                tuple(effort["reasoningEffort"] for effort in model["supportedReasoningEfforts"]),
                model["isDefault"],
            )
            for model in listed
            if not model["hidden"]
        )
        default, _ = await server.choose(None, None)
        return agent.Models(models, default)

    async def read_limits(self) -> agent.Limits:
        with suppress(AgentError, ProcessExited, RpcError, TimeoutError):
            if self._codex.up:
                call = (await self._codex.reachable()).rpc.call(methods.RATE_LIMITS_READ, {})
                limits = (await asyncio.wait_for(call, _LIMITS_TIMEOUT_S))["rateLimits"]
                windows = tuple(
                    agent.RateLimitWindow(
                        window["usedPercent"], window["windowDurationMins"], window["resetsAt"]
                    )
                    for window in (limits.get("primary"), limits.get("secondary"))
                    if window
                )
                return agent.Limits(windows)
        return agent.Limits(())

    async def list_skills(self, workspace: Path) -> agent.Skills:
        found = await (await self._codex.reachable()).skills(workspace)
        skills = (agent.Skill(skill["name"], skill["description"]) for skill in found)
        return agent.Skills(tuple(skills))

    async def list_cli_threads(self, workspace: Path) -> agent.CliThreads:
        return await handoff.list_cli_threads(await self._codex.reachable(), workspace)

    async def copy_in(self, conversation: str, setup: Setup, cli_thread: str) -> agent.CopiedIn:
        return await self._session(conversation).copy_in(setup, cli_thread)

    async def hand_off(self, conversation: str, setup: Setup) -> agent.HandedOff:
        threads = self._session(conversation).threads(await self._codex.reachable())
        return await handoff.hand_off(threads, setup)

    @asynccontextmanager
    async def paused(self, conversation: str) -> AsyncIterator[None]:
        """Wait for the conversation's run to end, stop its other work, and let no new run begin."""
        session = self._session(conversation)
        async with session.lock:
            session.end_work(None)
            yield

    def _session(self, conversation: str) -> CodexSession:
        if not (session := self._sessions.get(conversation)):
            session = self._sessions[conversation] = CodexSession(
                conversation, self._codex, self._unload_timers, self._reports
            )
        return session
