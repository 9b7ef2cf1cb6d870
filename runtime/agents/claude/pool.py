"""Finds or starts the Claude Code process for each run, and closes idle processes."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from weakref import WeakValueDictionary

from ...prompting.templates import PromptTemplates
from ...types.agent import Model, Setup
from ...types.agent_base import Reports
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ..process import ProcessExited
from ..thread_index import ThreadIndex
from . import translate
from .environment import ClaudeEnvironment
from .history import ClaudeHistory
from .session import ClaudeSession, ProcessParams

log = logging.getLogger(__name__)

IDLE_S = 300.0
_CHECK_INTERVAL_S = 30.0


class SessionPool:
    """The sessions of all conversations, each with its own process.

    Up to `warm` idle sessions are kept for `IDLE_S`. A session that has a run or a background
    command is not idle.
    """

    def __init__(
        self,
        environment: ClaudeEnvironment,
        warm: int,
        index: ThreadIndex,
        reports: Reports,
        templates: PromptTemplates,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.sessions: list[ClaudeSession] = []
        self._environment = environment
        self._warm = warm
        self._index = index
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
        # By conversation. A lock lives only while a run holds it or waits for it.
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._models: tuple[Model, ...] = ()

    def sessions_of(self, conversation: str) -> list[ClaudeSession]:
        return [session for session in self.sessions if session.conversation == conversation]

    @asynccontextmanager
    async def session(self, conversation: str, setup: Setup) -> AsyncIterator[ClaudeSession]:
        """Wait for the conversation's previous run to end, then yield a session for the next.

        Raises `ProcessExited` or `LastwordError`.
        """
        try:
            async with self._lock(conversation):
                yield await self._find_or_start(conversation, setup)
        finally:
            self._close_idle()

    @asynccontextmanager
    async def closed(self, conversation: str) -> AsyncIterator[None]:
        """Wait for the conversation's run to end, close its sessions, and let no new run begin."""
        async with self._lock(conversation):
            for session in self.sessions_of(conversation):
                session.close()
                await asyncio.wait([session.main_task])  # until it has saved its thread
            yield

    async def models(self) -> tuple[Model, ...]:
        """Return the models that Claude Code lists as it starts. Start it if it never has."""
        if not self._models:
            setup = Setup(None, self._environment.policy.temp, "", ())
            async with self.session("", setup) as session:
                session.close()
        return self._models

    async def close_idle_loop(self) -> None:
        while True:
            await self._clock.wait(_CHECK_INTERVAL_S)
            self._close_idle()

    async def _find_or_start(self, conversation: str, setup: Setup) -> ClaudeSession:
        environment, config = self._environment, self._environment.config
        # Claude Code looks for Lastword's bwrap wrapper as it starts.
        environment.network.prepare(environment.policy_for(setup), setup, environment.bwrap)
        params = await asyncio.to_thread(ProcessParams.of, setup, environment, self._templates)
        sessions = self.sessions_of(conversation)
        last = next(
            (session for session in sessions if session.history.thread == setup.thread), None
        )
        if last and last.params == params and not last.closing:
            return last
        for session in sessions:
            if session.closing or not session.background:
                session.close()
                await asyncio.wait([session.main_task])  # until it has saved its thread
        thread = setup.thread
        if thread and (saved := await asyncio.to_thread(ClaudeHistory.read, config, thread)):
            # Two processes cannot share a thread, so fork it if the old process stays alive for
            # its background commands.
            history = saved.forked() if last and not last.closing else saved
            try:
                return await self._start(conversation, params, history, saved.thread)
            except LastwordError as error:
                log.warning("The thread %s cannot be resumed. %s", saved.thread, error)
        return await self._start(conversation, params, ClaudeHistory(config), None)

    async def _start(
        self, conversation: str, params: ProcessParams, history: ClaudeHistory, origin: str | None
    ) -> ClaudeSession:
        for thread in filter(None, (origin, history.thread)):
            self._index.add(conversation, thread)
        session = self._new_session(conversation, params, history, origin)
        self.sessions.append(session)
        session.main_task.add_done_callback(lambda _: self.sessions.remove(session))
        try:
            self._models = translate.models(await session.initialize())
        except (asyncio.CancelledError, ProcessExited):
            session.close()
            raise
        return session

    def _lock(self, conversation: str) -> asyncio.Lock:
        return self._locks.setdefault(conversation, asyncio.Lock())

    def _close_idle(self) -> None:
        idle = [
            session
            for session in self.sessions
            if not (
                session.closing or session.background or self._lock(session.conversation).locked()
            )
        ]
        idle.sort(key=lambda session: -session.used_at)
        for number, session in enumerate(idle):
            if number >= self._warm or self._clock.monotonic() - session.used_at >= IDLE_S:
                session.close()
