"""The `Agent` implementation that runs Claude Code."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from ...prompting.templates import PromptTemplates
from ...types.agent import Order, Ready
from ...types.agent_base import Agent, AgentAbilities, Reports
from ...types.check_result import Finding
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ..sandbox_text import NOT_NEEDED, with_sandbox
from ..thread_index import ThreadIndex
from . import launch
from .dispatcher import ClaudeDispatcher
from .environment import ClaudeEnvironment
from .history import delete_logs, delete_thread
from .pool import SessionPool

WARM = 4  # the default number of idle processes to keep, of about 145 MB each

_NO_KEY = (
    "Claude Code has no key. Set ANTHROPIC_API_KEY in the bot's environment, or the variables of "
    "another provider, such as CLAUDE_CODE_USE_BEDROCK."
)


class Claude(Agent):
    """`key` is the name of the environment variable that sets its API key or provider, if any."""

    name = "claude"
    abilities = AgentAbilities(
        steer=True,
        compact=True,
        background=True,
        models=True,
        guests=True,
        assistant=True,
        planning=True,
        hold_writes=True,
    )

    def __init__(
        self,
        environment: ClaudeEnvironment,
        key: str | None,
        index: ThreadIndex,
        templates: PromptTemplates,
        clock: Clock,
        stall_timeout_s: float,
    ) -> None:
        self.dispatcher: ClaudeDispatcher | None = None  # once it runs
        if environment.policy.assistant:
            self.abilities = replace(self.abilities, background=False)
        self._environment = environment
        self._key = key
        self._index = index
        self._templates = templates
        self._clock = clock
        self._stall_timeout_s = stall_timeout_s
        self._warm = WARM

    @property
    def title(self) -> str:
        return "Claude Code"

    @property
    def prompt(self) -> str:  # type: ignore[override]
        # This is built on each access, because a reload may change the templates.
        if self._environment.policy.assistant:
            return self._templates("claude.assistant")
        return with_sandbox(
            self._templates("claude.instructions"), self._environment.policy, self._templates
        )

    def configure(self, section: Mapping[str, Any]) -> None:
        for key in section.keys() - {"warm"}:
            raise LastwordError(f"Unknown key agents.claude.{key}. Known here: warm.")
        if not (warm := str(section.get("warm", WARM))).isdecimal():
            raise LastwordError("agents.claude.warm must be a whole number, such as 4.")
        self._warm = int(warm)

    async def check(self) -> Sequence[Finding]:
        launch.binary()
        if self._key:
            key = Finding("claude", "ok", f"It uses {self._key}, which was not tested.")
        else:
            key = Finding("claude", "fail", _NO_KEY)
        if self._environment.policy.assistant:
            return [key, Finding("claude", "ok", NOT_NEEDED)]
        if self._environment.policy.mode == "off":
            text = "Its sandbox is off, so commands can read the bot's token."
            return [key, Finding("claude", "warn", text)]
        if problem := await self._environment.sandbox_problem():
            return [key, Finding("claude", "fail", problem)]
        return [key, Finding("claude", "ok", "Its sandbox can start.")]

    async def delete_conversations(self, threads: Mapping[str, Sequence[str]]) -> None:
        async with AsyncExitStack() as stack:
            if dispatcher := self.dispatcher:
                for conversation in threads:
                    await stack.enter_async_context(dispatcher.pool.closed(conversation))
            if not (found := self._index.threads_of(threads).union(*threads.values())):
                return
            await asyncio.to_thread(delete_logs, self._environment.outside_env, found)
            for thread in found:
                await asyncio.to_thread(delete_thread, self._environment.config, thread)
            self._index.remove(threads)

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        await self._environment.prepare()
        if not self._key:
            raise LastwordError(_NO_KEY)
        templates, clock, tasks = self._templates, self._clock, Tasks(self._clock)
        pool = SessionPool(
            self._environment, self._warm, self._index, reports, templates, clock, tasks
        )
        self.dispatcher = ClaudeDispatcher(
            pool, reports, templates, clock, tasks, self._stall_timeout_s
        )
        try:
            tasks.spawn(pool.close_idle_loop())
            tasks.spawn(self.dispatcher.serve(orders))
            reports.send(Ready())
            await tasks.failure
        finally:
            await tasks.close()
            self._environment.clean_up()
