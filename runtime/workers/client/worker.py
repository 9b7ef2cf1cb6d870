"""`lastword worker`: stays connected to the bot, and does as many runs as it has room for."""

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
from ...workspace.git import Git
from ...workspace.staging import Staging
from .. import connect, temporal
from ..config import WorkerOptions
from ..messages import Farewell, Hello, Leaving, Refused, Welcome
from ..transport import SILENT_S, Transport
from . import polling
from .folders import Folders
from .handlers import RemoteCallHandler
from .session import WorkerSession

log = logging.getLogger(__name__)

RETRY_S = 0.5
_REFUSALS = 4  # the bot takes a while to miss this worker's own last connection


class Worker:
    """`agents` has the default first."""

    def __init__(
        self,
        options: WorkerOptions,
        agents: Sequence[Agent],
        folders: Folders,
        git: Git,
        staging: Staging,
        clock: Clock,
    ) -> None:
        self._options = options
        self._agents = agents
        self._folders = folders
        self._git = git
        self._staging = staging
        self._clock = clock
        self._shift: WorkerSession | None = None  # while the bot has it on
        self._leaving = False
        self._change = asyncio.Event()
        self._stopping = asyncio.Event()

    async def run(self, env: Mapping[str, str]) -> None:
        """Until `stop`. Raises `LastwordError` for what no waiting mends."""
        options, tasks = self._options, Tasks(self._clock)
        server = temporal.Server(options, env)
        async with connect.session(options) as http:
            try:
                projects = self._folders.projects
                tasks.spawn(polling.poll(server, options.worker_name, projects, self, self._clock))
                await _first(tasks, self._work(http), self._stopping.wait())
            finally:
                await tasks.close()

    def stop(self) -> None:
        """Its turns finish first. Asked again, it cuts them off."""
        if self._leaving or not (self._shift and self._shift.pipe):
            self._stopping.set()
        else:
            log.info("Stopping once my turns have finished. Ask again to stop at once.")
            self._shift.pipe.send(Leaving())
        self._leaving = True

    # For Temporal

    def has_room(self, *, own: bool) -> bool:
        """A turn's further runs come through its `own` queue, also while it is leaving."""
        is_free = self._shift is not None and len(self._shift.runs) < self._options.runs
        return is_free and (own or not self._leaving)

    async def room(self, *, own: bool) -> None:
        while not self.has_room(own=own):
            await self._change.wait()

    def claim(self, ticket: str) -> asyncio.Future[bool]:
        assert self._shift
        return self._shift.claim(ticket)

    # Inside

    def _changed(self) -> None:
        change, self._change = self._change, asyncio.Event()
        change.set()

    async def _work(self, http: aiohttp.ClientSession) -> None:
        errands = RemoteCallHandler(self._options, http, self._folders, self._git, self._staging)
        while not self._leaving:
            tasks = Tasks(self._clock)
            shift = WorkerSession(
                self._agents, self._folders, errands, self._changed, self._clock, tasks
            )
            try:
                await _first(tasks, self._do_shift(http, shift))
            finally:
                await tasks.close()

    async def _do_shift(self, http: aiohttp.ClientSession, shift: WorkerSession) -> None:
        await shift.start()
        problem, refusals = None, 0
        while True:
            try:
                if await self._serve(http, shift):
                    return
            except _NameTaken as taken:
                if (refusals := refusals + 1) == _REFUSALS:
                    raise
                log.warning("%s", taken)
            except connect.Unreachable as error:
                if str(error) != problem:
                    log.warning("%s Waiting for it.", problem := str(error))
            await self._clock.wait(RETRY_S)

    async def _serve(self, http: aiohttp.ClientSession, shift: WorkerSession) -> bool:
        """Until the connection ends. False if it did so before the bot's welcome."""
        options, folders = self._options, self._folders.projects
        await connect.workers(http, options)  # a refused upgrade would not say why
        try:
            async with self._clock.timeout(SILENT_S):
                socket = await http.ws_connect(
                    options.endpoint("/socket"), timeout=aiohttp.ClientWSTimeout(ws_close=0.1)
                )
        except (aiohttp.ClientError, OSError) as error:
            raise connect.unreachable(options, error) from None
        async with socket, Transport(socket) as pipe, aclosing(pipe.frames()) as frames:
            projects = {name: str(folder) for name, folder in folders.items()}
            pipe.send(Hello(options.worker_name, projects, shift.offers, options.runs))
            answer = first.body if (first := await anext(frames, None)) else None
            if isinstance(answer, Refused):
                raise _NameTaken(answer.why)
            if not isinstance(answer, Welcome):
                return False
            for name in folders.keys() - answer.projects:
                log.warning("The bot's workers.projects lacks %s, so it gets no work.", name)
            log.info("Connected to the bot as %s, for %s.", options.worker_name, ", ".join(folders))
            shift.pipe, self._shift = pipe, shift
            self._changed()
            try:
                async for frame in frames:
                    if isinstance(frame.body, Farewell):
                        return True
                    shift.take(frame)
            finally:
                self._shift = None
                shift.end()
        log.warning("The bot is gone. Ending all commands.")
        return True


class _NameTaken(LastwordError):
    pass


async def _first(tasks: Tasks, *works: Coroutine[Any, Any, object]) -> None:
    """Until one of them has ended, or any of the tasks has failed."""
    tasks.failure.add_done_callback(asyncio.Future.exception)  # or asyncio logs it once more
    ends = [*map(tasks.spawn, works), tasks.failure]
    done, _ = await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
    for each in done:
        each.result()
