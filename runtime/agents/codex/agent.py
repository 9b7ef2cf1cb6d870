"""The `Agent` implementation that runs Codex."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial

from ...prompting.templates import PromptTemplates
from ...types.agent import Order
from ...types.agent_base import Agent, AgentAbilities, Reports
from ...utils.clock import Clock
from ...utils.tasks import Tasks
from ..sandbox_text import with_sandbox
from ..thread_index import ThreadIndex
from . import history
from .config import RelayOptions
from .deletion import delete_threads
from .dispatcher import CodexDispatcher
from .release_hook import ReleaseHook
from .sandbox import CodexSandbox
from .server import AppServer
from .supervisor import CodexSupervisor, Reroute

_ASSISTANT_ABILITIES = AgentAbilities(
    steer=True, compact=True, models=True, limits=True, guests=True, assistant=True
)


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
        assistant=True,
        planning=True,
        hold_writes=True,
    )

    def __init__(
        self,
        sandbox: CodexSandbox,
        hook: ReleaseHook,
        relay: RelayOptions,
        index: ThreadIndex,
        templates: PromptTemplates,
        clock: Clock,
        stall_timeout_s: float,
    ) -> None:
        self.supervisor: CodexSupervisor | None = None  # while it runs
        if sandbox.policy.assistant:
            self.abilities = _ASSISTANT_ABILITIES
        self._dispatcher: CodexDispatcher | None = None
        self._index = index
        self._relay = relay
        self._sandbox = sandbox
        self._templates = templates
        self._clock = clock
        self._new_supervisor = partial(
            CodexSupervisor, sandbox, hook, index, templates, clock, stall_timeout_s
        )

    @property
    def prompt(self) -> str:  # type: ignore[override]
        # This is built on each access, because a reload may change the templates.
        if self._sandbox.policy.assistant:
            return ""
        return with_sandbox(self._templates("codex"), self._sandbox.policy, self._templates)

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        async with AsyncExitStack() as stack:
            reroute = await self._start_relay(stack)
            tasks = Tasks(self._clock)
            stack.push_async_callback(tasks.close)
            self.supervisor = self._new_supervisor(tasks, reroute)
            stack.callback(self._sandbox.network.close)
            tasks.spawn(self.supervisor.run(reports))
            self._dispatcher = CodexDispatcher(self.supervisor, reports)
            tasks.spawn(self._dispatcher.serve(orders))
            await tasks.failure

    async def delete_conversations(self, threads: Mapping[str, Sequence[str]]) -> None:
        async with AsyncExitStack() as stack:
            if dispatcher := self._dispatcher:
                for conversation in threads:
                    await stack.enter_async_context(dispatcher.paused(conversation))
            await asyncio.to_thread(self._index_stored_threads, threads)
            if not (found := self._index.threads_of(threads)):
                return
            if self.supervisor and self.supervisor.up:
                server = await self.supervisor.connected()
            else:  # Deleting needs neither a login nor a sandbox.
                server = await stack.enter_async_context(AppServer.start(self._sandbox))
            folders = self._sandbox.database_folders(server.config)
            databases = (file for folder in folders for file in folder.glob("*.sqlite"))
            await delete_threads(server, found, databases)
            self._index.remove(threads)

    def _index_stored_threads(self, threads: Mapping[str, Sequence[str]]) -> None:
        """Record those of these threads that are Codex's, such as ones from a restored backup."""
        known = {thread for ids in threads.values() for thread in ids}
        names = " ".join(history.find_thread_files(self._sandbox.codex_home, known))
        for conversation, ids in threads.items():
            for thread in (thread for thread in ids if thread in names):
                self._index.add(conversation, thread)

    async def _start_relay(self, stack: AsyncExitStack) -> Reroute | None:
        if (mode := self._relay.late_outputs) == "off":
            return None
        from .relay.server import Relay  # aiohttp.web is slow to import

        return (await stack.enter_async_context(Relay(mode))).reroute
