"""The processes of all conversations: finds one for a run, and closes those that are idle."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from ...prompting.templates import PromptTemplates
from ...types.agent import Model, Setup
from ...types.agent_base import Reports
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ..process import ProcessExited
from . import translate
from .environment import ClaudeEnvironment
from .history import ClaudeHistory
from .session import ClaudeSession, ProcessParams

log = logging.getLogger(__name__)

IDLE_S = 300.0
_LOOK_S = 30.0


class SessionPool:
    """`warm` idle processes are kept. One that has a run or a background command is not idle."""

    def __init__(
        self,
        environment: ClaudeEnvironment,
        warm: int,
        reports: Reports,
        templates: PromptTemplates,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.sessions: list[ClaudeSession] = []
        self._environment = environment
        self._warm = warm
        self._templates = templates
        self._clock = clock
        self._new_session = partial(
            ClaudeSession,
            environment=environment,
            reports=reports,
            templates=templates,
            clock=clock,
            tasks=tasks,
        )
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._models: tuple[Model, ...] = ()

    def sessions_of(self, conversation: str) -> list[ClaudeSession]:
        return [each for each in self.sessions if each.conversation == conversation]

    @asynccontextmanager
    async def session(self, conversation: str, setup: Setup) -> AsyncIterator[ClaudeSession]:
        """It waits for the conversation's last run to end. Raises `ProcessExited` or `LastwordError`."""
        try:
            async with self._locks[conversation]:
                yield await self._find(conversation, setup)
        finally:
            self._trim()

    async def models(self) -> tuple[Model, ...]:
        if not self._models:
            async with self.session(
                "", Setup(None, self._environment.policy.temp, "", ())
            ) as session:
                session.close()
        return self._models

    async def keep_trim(self) -> None:
        while True:
            await self._clock.wait(_LOOK_S)
            self._trim()

    async def _find(self, conversation: str, setup: Setup) -> ClaudeSession:
        environment, config = self._environment, self._environment.config
        # Claude Code looks for our bwrap as it starts.
        environment.network.prepare(environment.policy_for(setup), setup, environment.bwrap)
        params = await asyncio.to_thread(ProcessParams.of, setup, environment, self._templates)
        last = next(
            (e for e in self.sessions_of(conversation) if e.history.thread == setup.thread), None
        )
        if last and last.params == params and not last.closing:
            return last
        for each in self.sessions_of(conversation):
            if each.closing or not each.background:
                each.close()
                await asyncio.wait([each.main_task])  # until it has saved its thread
        if setup.thread and (
            saved := await asyncio.to_thread(ClaudeHistory.read, config, setup.thread)
        ):
            # A process that stays for its commands keeps its thread, since two cannot share one.
            history = saved.forked() if last and not last.closing else saved
            try:
                return await self._start(conversation, params, history, saved.thread)
            except LastwordError as error:
                log.warning("The thread %s cannot be resumed. %s", saved.thread, error)
        return await self._start(conversation, params, ClaudeHistory(config), None)

    async def _start(
        self, conversation: str, params: ProcessParams, history: ClaudeHistory, origin: str | None
    ) -> ClaudeSession:
        session = self._new_session(conversation, params, history, origin)
        self.sessions.append(session)
        session.main_task.add_done_callback(lambda _: self.sessions.remove(session))
        try:
            self._models = translate.models(await session.initialize())
        except (asyncio.CancelledError, ProcessExited):
            session.close()
            raise
        return session

    def _trim(self) -> None:
        idle = [
            each
            for each in self.sessions
            if not (each.closing or each.background or self._locks[each.conversation].locked())
        ]
        idle.sort(key=lambda each: -each.used_at)
        for number, each in enumerate(idle):
            if number >= self._warm or self._clock.monotonic() - each.used_at >= IDLE_S:
                each.close()
