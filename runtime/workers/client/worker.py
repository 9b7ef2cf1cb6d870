"""The main loop of `lastword worker`, which stays connected to the bot and does its runs."""

import asyncio
import logging
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import aiohttp

from ...types.agent_base import Agent
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ...workspace.checkpoints import Checkpoints
from ...workspace.git import Git
from ...workspace.staging import Staging
from .. import connect, temporal
from ..config import WorkerOptions
from ..messages import Draining, Hello, Rejected, ShutdownAllowed, Welcome
from ..transport import SILENCE_TIMEOUT_S, Transport
from . import polling
from .folders import WorkerFolders
from .handlers import RemoteCallHandler
from .session import WorkerSession

log = logging.getLogger(__name__)

RETRY_S = 0.5
_MAX_NAME_REFUSALS = 4  # the bot takes a while to notice that the previous connection is dead


class Worker:
    """A worker process. The first of `agents` is its default."""

    def __init__(
        self,
        options: WorkerOptions,
        agents: Sequence[Agent],
        folders: WorkerFolders,
        git: Git,
        checkpoints: Checkpoints,
        staging: Staging,
        clock: Clock,
    ) -> None:
        self._options = options
        self._agents = agents
        self._folders = folders
        self._git = git
        self._checkpoints = checkpoints
        self._staging = staging
        self._clock = clock
        self._session: WorkerSession | None = None  # set while connected to the bot
        self._draining = False
        self._change = asyncio.Event()
        self._stopping = asyncio.Event()

    async def run(self, env: Mapping[str, str]) -> None:
        """Work until `stop` is called. Raises `LastwordError` if a retry cannot help."""
        options, tasks = self._options, Tasks(self._clock)
        config = temporal.TemporalConfig(options, env)
        async with connect.session(options) as http:
            try:
                projects = self._folders.projects
                tasks.spawn(polling.poll(config, options.worker_name, projects, self, self._clock))
                tasks.spawn(self._checkpoints.prune_loop())
                await _wait_for_first(tasks, self._run_sessions(http), self._stopping.wait())
            finally:
                await tasks.close()

    def stop(self) -> None:
        """Stop once the current turns have finished. A second call stops at once."""
        if self._draining or not (self._session and self._session.transport):
            self._stopping.set()
        else:
            log.info("Stopping once my turns have finished. Ask again to stop at once.")
            self._session.transport.send(Draining())
        self._draining = True

    # `polling.SlotProvider`

    def has_free_slot(self, *, direct: bool) -> bool:
        """Return whether the worker can take a run.

        A draining worker still takes runs from its direct queue, to finish its turns.
        """
        is_free = self._session is not None and len(self._session.runs) < self._options.runs
        return is_free and (direct or not self._draining)

    async def wait_for_slot(self, *, direct: bool) -> None:
        while not self.has_free_slot(direct=direct):
            await self._change.wait()

    def claim(self, ticket: str) -> asyncio.Future[bool]:
        assert self._session
        return self._session.claim(ticket)

    def _changed(self) -> None:
        change, self._change = self._change, asyncio.Event()
        change.set()

    async def _run_sessions(self, http: aiohttp.ClientSession) -> None:
        remote_calls = RemoteCallHandler(
            self._options, http, self._folders, self._git, self._checkpoints, self._staging
        )
        while not self._draining:
            tasks = Tasks(self._clock)
            session = WorkerSession(
                self._agents,
                self._folders,
                remote_calls,
                self._checkpoints,
                self._changed,
                self._clock,
                tasks,
            )
            try:
                await _wait_for_first(tasks, self._run_session(http, session))
            finally:
                await tasks.close()

    async def _run_session(self, http: aiohttp.ClientSession, session: WorkerSession) -> None:
        """Start the agents, connect to the bot as soon as it answers, and serve it once."""
        await session.start()
        problem, refusals = None, 0
        while True:
            try:
                if await self._serve(http, session):
                    return
            except _NameTaken as taken:
                if (refusals := refusals + 1) == _MAX_NAME_REFUSALS:
                    raise
                log.warning("%s", taken)
            except connect.BotUnreachable as error:
                if str(error) != problem:
                    log.warning("%s Waiting for it.", problem := str(error))
            await self._clock.wait(RETRY_S)

    async def _serve(self, http: aiohttp.ClientSession, session: WorkerSession) -> bool:
        """Serve the bot until the connection ends. Return whether the bot had sent `Welcome`."""
        options, folders = self._options, self._folders.projects
        await connect.fetch_workers(http, options)  # a refused WebSocket would not say why
        try:
            async with self._clock.timeout(SILENCE_TIMEOUT_S):
                socket = await http.ws_connect(
                    options.endpoint("/socket"), timeout=aiohttp.ClientWSTimeout(ws_close=0.1)
                )
        except (aiohttp.ClientError, OSError) as error:
            raise connect.unreachable(options, error) from None
        async with socket, Transport(socket) as transport, aclosing(transport.frames()) as frames:
            projects = {name: str(folder) for name, folder in folders.items()}
            transport.send(Hello(options.worker_name, projects, session.agent_infos, options.runs))
            answer = first.body if (first := await anext(frames, None)) else None
            if isinstance(answer, Rejected):
                raise _NameTaken(answer.reason)
            if not isinstance(answer, Welcome):
                return False
            for name in folders.keys() - answer.projects:
                log.warning("The bot's workers.projects lacks %s, so it gets no work.", name)
            log.info("Connected to the bot as %s, for %s.", options.worker_name, ", ".join(folders))
            session.transport, self._session = transport, session
            self._changed()
            try:
                async for frame in frames:
                    if isinstance(frame.body, ShutdownAllowed):
                        return True
                    session.handle_frame(frame)
            finally:
                self._session = None
                session.end()
        log.warning("The bot is gone. Ending all commands.")
        return True


class _NameTaken(LastwordError):
    pass


async def _wait_for_first(tasks: Tasks, *coroutines: Coroutine[Any, Any, object]) -> None:
    """Run the coroutines until one of them ends, or until any task in `tasks` fails."""
    tasks.failure.add_done_callback(asyncio.Future.exception)  # or asyncio logs it once more
    ends = [*map(tasks.spawn, coroutines), tasks.failure]
    done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()
