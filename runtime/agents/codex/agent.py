"""Codex behind the `Agent` boundary: hands each order to the session or the run that it is for."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from ...config import RelayOptions
from ...prompting.templates import PromptTemplates
from ...types import agent
from ...types.agent import AgentError, Ended, Failure, FailureKind, Order, TerminalEvent
from ...types.agent_base import Agent, AgentAbilities, Reports
from ...utils.clock import Clock, Timer
from ...utils.tasks import Tasks
from ...utils.text import one_line_error
from ..run_context import Line
from ..sandbox_text import with_sandbox
from . import handoff
from .release_hook import ReleaseHook
from .review import ReviewRun
from .rpc import ProcessExited, RpcError
from .run import UNEXPECTED_FAILURE, CodexRun
from .sandbox import CodexSandbox
from .session import CodexSession
from .supervisor import CodexSupervisor, Reroute

log = logging.getLogger(__name__)


class Codex(Agent):
    name = "codex"
    abilities = AgentAbilities(
        steer=True,
        compact=True,
        background=True,
        models=True,
        limits=True,
        skills=True,
        review=True,
        cli_threads=True,
        handoff=True,
        guests=True,
    )

    def __init__(
        self,
        sandbox: CodexSandbox,
        hook: ReleaseHook,
        relay: RelayOptions,
        templates: PromptTemplates,
        clock: Clock,
        stall_timeout_s: float,
    ) -> None:
        self.supervisor: CodexSupervisor | None = None  # while it runs
        self._relay = relay
        self._sandbox = sandbox
        self._templates = templates
        self._clock = clock
        self._new_supervisor = partial(
            CodexSupervisor, sandbox, hook, templates, clock, stall_timeout_s
        )

    @property
    def prompt(self) -> str:  # type: ignore[override]
        # A reload may have changed the wording.
        return with_sandbox(self._templates("codex"), self._sandbox.policy, self._templates)

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        async with AsyncExitStack() as stack:
            reroute = await self._start_relay(stack)
            tasks = Tasks(self._clock)
            stack.push_async_callback(tasks.close)
            self.supervisor = self._new_supervisor(tasks, reroute)
            stack.callback(self._sandbox.network.close)
            tasks.spawn(self.supervisor.run(reports))
            tasks.spawn(_Dispatcher(self.supervisor, reports).serve(orders))
            await tasks.failure

    async def _start_relay(self, stack: AsyncExitStack) -> Reroute | None:
        if (mode := self._relay.late_outputs) == "off":
            return None
        from .relay.server import Relay  # aiohttp.web is slow to import

        return (await stack.enter_async_context(Relay(mode))).reroute


class _Dispatcher:
    def __init__(self, codex: CodexSupervisor, reports: Reports) -> None:
        self._codex = codex
        self._reports = reports
        self._sessions: dict[str, CodexSession] = {}
        self._warm: dict[CodexSession, Timer] = {}
        self._runs: dict[str, CodexRun] = {}
        self._requests: dict[str, asyncio.Task[TerminalEvent]] = {}

    async def serve(self, orders: AsyncIterator[Order]) -> None:
        try:
            async for order in orders:
                self._take(order)
        finally:
            for timer in self._warm.values():
                timer.cancel()

    def _take(self, order: Order) -> None:
        match order:
            case agent.Start(id, conversation):
                line = Line(self._reports, id)
                kind = CodexRun if order.review is None else ReviewRun
                run = self._runs[id] = kind(self._session(conversation), order, line)
                run.task.add_done_callback(partial(self._finished, id))
            case agent.Steer(id, inputs) if id in self._runs:
                self._runs[id].steer(inputs)
            case agent.Reply(id) if id in self._runs:
                self._runs[id].reply(order)
            case agent.Abort(id) if id in self._runs:
                self._runs[id].abort()
            case agent.Abort(id) if id in self._requests:
                self._requests[id].cancel()
            case agent.Abort(id):  # the run has ended, but what it started may not have
                for session in self._sessions.values():
                    session.abort_ended(id)
            case agent.Close(id, conversation, command):
                count = self._session(conversation).stop_background(command)
                self._reports.send(agent.Closed(count), id)
            case agent.Compact(id):
                self._request(id, self._compact(order))
            case agent.ListModels(id):
                self._request(id, self._models())
            case agent.ReadLimits(id):
                self._request(id, self._limits())
            case agent.ListSkills(id):
                self._request(id, self._skills(order))
            case agent.ListCliThreads(id):
                self._request(id, self._cli_threads(order))
            case agent.CopyIn(id, conversation, setup, thread):
                self._request(id, self._session(conversation).copy_in(setup, thread))
            case agent.HandOff(id):
                self._request(id, self._hand_off(order))

    def _session(self, conversation: str) -> CodexSession:
        if conversation not in self._sessions:
            session = CodexSession(conversation, self._codex, self._warm, self._reports)
            self._sessions[conversation] = session
        return self._sessions[conversation]

    def _request(self, id: str, work: Coroutine[Any, Any, TerminalEvent]) -> None:
        task = self._requests[id] = self._codex.tasks.spawn(_or_failure(work))
        task.add_done_callback(partial(self._finished, id))
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it starts

    def _finished(self, id: str, task: asyncio.Task[Any]) -> None:
        self._runs.pop(id, None)
        self._requests.pop(id, None)
        # A fault ends the agent's `run`. What that cuts off has died, and the link says so.
        if task.cancelled():
            if not self._codex.tasks.failure.done():
                self._reports.send(Ended(), id)
        elif not task.exception():
            self._reports.send(task.result(), id)

    async def _compact(self, order: agent.Compact) -> TerminalEvent:
        await self._session(order.conversation).compact(order.setup, Line(self._reports, order.id))
        return Ended()

    async def _models(self) -> TerminalEvent:
        listed = await self._codex.models()
        default, _ = await (await self._codex.reachable()).choose(None, None)
        return agent.Models(tuple(listed), default)

    async def _skills(self, order: agent.ListSkills) -> TerminalEvent:
        found = await (await self._codex.reachable()).skills(order.workspace)
        return agent.Skills(tuple(agent.Skill(e["name"], e["description"]) for e in found))

    async def _cli_threads(self, order: agent.ListCliThreads) -> TerminalEvent:
        return await handoff.list_cli_threads(await self._codex.reachable(), order.workspace)

    async def _hand_off(self, order: agent.HandOff) -> TerminalEvent:
        threads = self._session(order.conversation).threads(await self._codex.reachable())
        return await handoff.hand_off(threads, order.setup)

    async def _limits(self) -> TerminalEvent:
        return agent.Limits(tuple(await self._codex.allowances()))


async def _or_failure(work: Awaitable[TerminalEvent]) -> TerminalEvent:
    try:
        return await work
    except (ProcessExited, RpcError) as error:
        cause = one_line_error(str(error)) or "Codex exited. Please try again."
        return Ended(Failure(FailureKind.OTHER, cause))
    except AgentError as error:
        return Ended(Failure(FailureKind.OTHER, str(error)))
    except Exception:
        log.exception("A request to Codex met a fault.")
        return Ended(UNEXPECTED_FAILURE)
