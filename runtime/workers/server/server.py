"""All that a bot with `[workers]` has more: the workers' machines, and the routes to the bot."""

import asyncio
import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from aiohttp import web

from ...agents.supervisor import new_id
from ...message_tool import BadCall
from ...types.agent_base import Agent
from ...types.messages import Address
from ...utils.clock import Clock
from ...utils.memos import Memos
from ...utils.tasks import Tasks
from ...workspace.ref import WorkspaceRef
from ...workspace.safe_paths import ATTACHMENTS
from ...workspace.staging import KEEP_S, Staging
from .. import temporal
from ..config import NAME, WorkerOptions
from ..messages import (
    BadFile,
    Claim,
    Farewell,
    Hello,
    Leaving,
    Refused,
    SendFile,
    Welcome,
)
from ..transport import SILENT_S, Transport
from .agent import RemoteAgent
from .connection import Connection, WorkerUnavailable
from .git import RemoteGit
from .pool import WorkerPool
from .scheduler import RunScheduler

log = logging.getLogger(__name__)

FILE_S = 600
_TIDY_S = 3600
_LULL_S = 0.5  # a turn's next run comes sooner than this
_FILE_FAULTS = ("file_outside", "file_size", "file_secret", "file_unreadable")


@dataclass(frozen=True)
class _Upload:
    file: IO[bytes]
    limit: int


class WorkerServer:
    """It is the engine's `Workers`. Whoever serves its routes has checked the token."""

    def __init__(
        self,
        options: WorkerOptions,
        env: Mapping[str, str],
        incoming: Path,
        staging: Staging,
        memos: Memos,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self.incoming = incoming
        self.pool = WorkerPool(memos, clock)
        self.scheduler = RunScheduler(temporal.Server(options, env), self.pool, clock, tasks)
        self._projects = options.projects
        self._staging = staging
        self._clock = clock
        self._tasks = tasks
        self._agents: dict[tuple[str, str | None], RemoteAgent] = {}
        self._uploads: dict[str, _Upload] = {}
        incoming.mkdir(exist_ok=True)

    async def prune_attachments_loop(self) -> None:
        """Drops its copies of old attachments, but none while a message waits for a worker."""
        while True:
            await self._clock.wait(_TIDY_S)
            if not self.scheduler.is_waiting:
                await asyncio.to_thread(self._drop_attachments, self._clock.now() - KEEP_S)

    def _drop_attachments(self, before: float) -> None:
        for path in [*self.incoming.joinpath(*ATTACHMENTS).rglob("*")]:
            with suppress(OSError):
                if path.is_file() and path.stat().st_mtime < before:
                    path.unlink()
                    path.parent.rmdir()

    # For the engine

    def agents(self, project: str) -> Sequence[Agent]:
        names: list[str | None] = [each.name for each in self.pool.offers(project)]
        for name in (wanted := names or [None]):
            if (project, name) not in self._agents:
                agent = RemoteAgent(project, name, self.pool, self.scheduler, self.incoming)
                self._agents[project, name] = agent
        return [self._agents[project, name] for name in wanted]

    def git(self, conversation: Address) -> RemoteGit:
        return RemoteGit(self.pool, str(conversation))

    def worker(self, conversation: Address, workspace: Path) -> str:
        if name := self.pool.holder(str(conversation), workspace):
            return name if name in self.pool.connections else f"{name}, which is off"
        names = [
            each.name for each in self.pool.serving(WorkspaceRef.parse(workspace).project or "")
        ]
        return " or ".join(names) or "none is on"

    async def stage(
        self, conversation: Address, workspace: Path, name: str, limit: int, guest_of: str | None
    ) -> str:
        id = new_id()
        try:
            with tempfile.TemporaryFile(dir=self.incoming) as file:
                self._uploads[id] = _Upload(file, limit)
                worker = self.pool.reach(str(conversation), workspace)
                async with self._clock.timeout(FILE_S):
                    answer = await worker.call(SendFile(workspace, name, limit, guest_of), id)
                if isinstance(answer, BadFile) and answer.key in _FILE_FAULTS:
                    raise BadCall(answer.key, **answer.slots)
                if not (size := file.tell()):
                    raise WorkerUnavailable("the worker sent nothing")
                file.seek(0)
                return str(await asyncio.to_thread(self._staging.add_from_worker, file, size, name))
        except (WorkerUnavailable, OSError) as error:
            reason = getattr(error, "strerror", None) or str(error) or "it took too long"
            raise BadCall("file_unreadable", path=name, reason=reason) from None
        finally:
            self._uploads.pop(id, None)

    # For workers

    async def connect(self, request: web.Request) -> web.StreamResponse:
        socket = web.WebSocketResponse(timeout=0.1, compress=False)
        await socket.prepare(request)
        async with Transport(socket) as pipe:
            frames = pipe.frames()
            first = await anext(frames, None)
            hello = first.body if first else None
            if not (isinstance(hello, Hello) and NAME.fullmatch(hello.name) and hello.agents):
                return socket
            if not await self._is_free(hello.name):
                pipe.send(Refused(f"Another worker is called {hello.name}. Set workers.name."))
                await anext(frames, None)
                return socket
            worker = Connection(hello, pipe, self.pool.changed)
            pipe.send(Welcome(self._projects))
            self.pool.add(worker)
            log.info("The worker %s is on, for %s.", worker.name, ", ".join(hello.projects))
            try:
                async for frame in frames:
                    match frame.body:
                        case Claim(ticket):
                            if not self.scheduler.claim(ticket, worker):
                                pipe.send(Refused(), ticket)
                        case Leaving() if not worker.leaving:
                            self._tasks.spawn(self._see_off(worker))
                        case _:
                            worker.take(frame)
            finally:
                self.pool.remove(worker)
                log.info("The worker %s is off.", worker.name)
        if pipe.fell_silent and request.transport:
            request.transport.abort()
        return socket

    async def attachment(self, request: web.Request) -> web.StreamResponse:
        """Only the worker that was given a run knows its id."""
        for worker in self.pool.connections.values():
            run = worker.exchanges.get(request.match_info["run"])
            if run and (path := run.files.get(request.query.get("name", ""))):
                return web.FileResponse(path)
        raise web.HTTPNotFound

    async def upload(self, request: web.Request) -> web.StreamResponse:
        if not (upload := self._uploads.pop(request.match_info["id"], None)):
            raise web.HTTPNotFound
        with suppress(ValueError):  # the file is closed: nobody waits for it any more
            async for piece in request.content.iter_any():
                if upload.file.tell() + len(piece) > upload.limit:
                    upload.file.seek(0)
                    raise web.HTTPRequestEntityTooLarge(upload.limit, 0)
                upload.file.write(piece)
        return web.Response()

    def listing(self) -> dict[str, list[dict[str, object]]]:
        def of(project: str) -> list[dict[str, object]]:
            return [
                {"name": each.name, "running": each.running, "runs": each.hello.runs}
                for each in self.pool.serving(project)
            ]

        return {project: of(project) for project in self._projects}

    async def _is_free(self, name: str) -> bool:
        """A worker may be back before its last connection has been missed."""
        with suppress(TimeoutError):
            async with self._clock.timeout(SILENT_S / 2):
                while name in self.pool.connections:
                    await self.pool.next_change.wait()
        return name not in self.pool.connections

    async def _see_off(self, worker: Connection) -> None:
        worker.leaving = True
        self.pool.changed()

        def is_busy() -> bool:
            return bool(worker.exchanges) or self.scheduler.has_work_for(worker)

        while self.pool.connections.get(worker.name) is worker:
            if is_busy():
                await self.pool.next_change.wait()
                continue
            await self._clock.wait(_LULL_S)
            if not is_busy():
                worker.pipe.send(Farewell())
                return
