"""Serves the connections and file transfers of workers, and gives the engine access to them."""

import asyncio
import logging
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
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
from ...utils.errors import LastwordError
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
    DeleteConversations,
    Draining,
    Hello,
    Rejected,
    SendFile,
    ShutdownAllowed,
    Welcome,
)
from ..transport import SILENCE_TIMEOUT_S, Transport
from .agent import RemoteAgent
from .checkpoints import RemoteCheckpoints
from .connection import WorkerConnection, WorkerUnavailable
from .git import RemoteGit
from .pool import WorkerPool
from .scheduler import RunScheduler

log = logging.getLogger(__name__)

UPLOAD_TIMEOUT_S = 600
_PRUNE_INTERVAL_S = 3600
_DRAIN_QUIET_S = 0.5  # longer than the gap between two runs of one turn
_FILE_ERROR_KEYS = ("file_outside", "file_size", "file_secret", "file_unreadable")


@dataclass(frozen=True)
class _Upload:
    file: IO[bytes]
    limit: int


class WorkerServer:
    """Implements the engine's `Workers` protocol, and the HTTP handlers under `/workers`.

    The handlers do not check the token: the web server does that before it calls them.
    """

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
        self.on_connect: Callable[[], None] = lambda: None
        self.pool = WorkerPool(memos, clock)
        self.scheduler = RunScheduler(
            temporal.TemporalConfig(options, env), self.pool, clock, tasks
        )
        self._projects = options.projects
        self._staging = staging
        self._clock = clock
        self._tasks = tasks
        self._agents: dict[tuple[str, str | None], RemoteAgent] = {}
        self._uploads: dict[str, _Upload] = {}
        incoming.mkdir(exist_ok=True)

    async def prune_attachments_loop(self) -> None:
        """Delete the bot's copies of old attachments, except while a run waits for a worker."""
        while True:
            await self._clock.wait(_PRUNE_INTERVAL_S)
            if not self.scheduler.is_waiting:
                await asyncio.to_thread(self._drop_attachments, self._clock.now() - KEEP_S)

    def _drop_attachments(self, before: float) -> None:
        for path in [*self.incoming.joinpath(*ATTACHMENTS).rglob("*")]:
            with suppress(OSError):
                if path.is_file() and path.stat().st_mtime < before:
                    path.unlink()
                    path.parent.rmdir()

    # The `Workers` protocol

    def agents(self, project: str) -> Sequence[Agent]:
        names: list[str | None] = [info.name for info in self.pool.agent_infos(project)]
        for name in (wanted := names or [None]):
            if (project, name) not in self._agents:
                agent = RemoteAgent(project, name, self.pool, self.scheduler, self.incoming)
                self._agents[project, name] = agent
        return [self._agents[project, name] for name in wanted]

    def git(self, conversation: Address) -> RemoteGit:
        return RemoteGit(self.pool, str(conversation))

    def checkpoints(self) -> RemoteCheckpoints:
        return RemoteCheckpoints(self.pool)

    def worker(self, conversation: Address, workspace: Path) -> str:
        if name := self.pool.assigned_worker(str(conversation), workspace):
            return name if name in self.pool.connections else f"{name}, which is off"
        project = WorkspaceRef.parse(workspace).project or ""
        names = [worker.name for worker in self.pool.serving(project)]
        return " or ".join(names) or "none is connected"

    async def stage(
        self, conversation: Address, workspace: Path, name: str, limit: int, guest_of: str | None
    ) -> str:
        """Have the worker upload a file that the model wants to send. Return the copy's path."""
        id = new_id()
        try:
            with tempfile.TemporaryFile(dir=self.incoming) as file:
                self._uploads[id] = _Upload(file, limit)
                worker = self.pool.reach(str(conversation), workspace)
                async with self._clock.timeout(UPLOAD_TIMEOUT_S):
                    answer = await worker.call(SendFile(workspace, name, limit, guest_of), id)
                if isinstance(answer, BadFile) and answer.key in _FILE_ERROR_KEYS:
                    raise BadCall(answer.key, **answer.slots)
                if isinstance(answer, Rejected):  # only a part of the file may have arrived
                    raise WorkerUnavailable(answer.reason)
                if not (size := file.tell()):
                    raise WorkerUnavailable("the worker sent nothing")
                file.seek(0)
                return str(await asyncio.to_thread(self._staging.add_checked, file, size, name))
        except (WorkerUnavailable, OSError) as error:
            reason = getattr(error, "strerror", None) or str(error) or "it took too long"
            raise BadCall("file_unreadable", path=name, reason=reason) from None
        finally:
            self._uploads.pop(id, None)

    def possible_holders(self, chats: Collection[str]) -> set[str]:
        return {*self.pool.connections, *self.pool.assigned_workers(chats)}

    async def delete_conversations(self, worker: str, threads: Mapping[str, Sequence[str]]) -> None:
        if not (connection := self.pool.connections.get(worker)):
            raise LastwordError(f"The worker {worker} is not connected.")
        request = DeleteConversations({name: [*ids] for name, ids in threads.items()})
        try:
            answer = await connection.call(request)
        except WorkerUnavailable:
            raise LastwordError(f"The worker {worker} is not connected.") from None
        if isinstance(answer, Rejected):
            raise LastwordError(f"On the worker {worker}: {answer.reason}")

    # HTTP handlers, which workers call

    async def connect(self, request: web.Request) -> web.StreamResponse:
        """Serve one worker's WebSocket until it disconnects."""
        socket = web.WebSocketResponse(timeout=0.1, compress=False)
        await socket.prepare(request)
        async with Transport(socket) as transport:
            frames = transport.frames()
            first = await anext(frames, None)
            hello = first.body if first else None
            if not (isinstance(hello, Hello) and NAME.fullmatch(hello.name) and hello.agents):
                return socket
            if not await self._wait_for_name(hello.name):
                transport.send(
                    Rejected(f"Another worker is called {hello.name}. Set workers.name.")
                )
                await anext(frames, None)
                return socket
            worker = WorkerConnection(hello, transport, self.pool.changed)
            transport.send(Welcome(self._projects))
            self.pool.add(worker)
            self.on_connect()
            log.info("The worker %s is on, for %s.", worker.name, ", ".join(hello.projects))
            try:
                async for frame in frames:
                    match frame.body:
                        case Claim(ticket):
                            if not self.scheduler.claim(ticket, worker):
                                transport.send(Rejected(), ticket)
                        case Draining() if not worker.draining:
                            self._tasks.spawn(self._drain(worker))
                        case _:
                            worker.handle_frame(frame)
            finally:
                self.pool.remove(worker)
                log.info("The worker %s is off.", worker.name)
        if transport.timed_out and request.transport:
            request.transport.abort()
        return socket

    async def attachment(self, request: web.Request) -> web.StreamResponse:
        """Serve an attachment of a run. Only the worker that has the run knows its id."""
        for worker in self.pool.connections.values():
            run = worker.open_orders.get(request.match_info["run"])
            if run and (path := run.files.get(request.query.get("name", ""))):
                return web.FileResponse(path)
        raise web.HTTPNotFound

    async def upload(self, request: web.Request) -> web.StreamResponse:
        """Receive a file that `stage` has asked for."""
        if not (upload := self._uploads.pop(request.match_info["id"], None)):
            raise web.HTTPNotFound
        with suppress(ValueError):  # the file is closed: nobody waits for it any more
            async for chunk in request.content.iter_any():
                if upload.file.tell() + len(chunk) > upload.limit:
                    upload.file.seek(0)
                    raise web.HTTPRequestEntityTooLarge(upload.limit, 0)
                upload.file.write(chunk)
        return web.Response()

    def listing(self) -> dict[str, list[dict[str, object]]]:
        """Return the connected workers of each project, and how busy they are."""

        def describe(project: str) -> list[dict[str, object]]:
            return [
                {"name": worker.name, "running": worker.running, "runs": worker.hello.runs}
                for worker in self.pool.serving(project)
            ]

        return {project: describe(project) for project in self._projects}

    async def _wait_for_name(self, name: str) -> bool:
        """Return whether a worker's name is free, after a short wait if it is in use.

        A worker may reconnect before the bot has noticed that its previous connection is dead.
        """
        with suppress(TimeoutError):
            async with self._clock.timeout(SILENCE_TIMEOUT_S / 2):
                while name in self.pool.connections:
                    await self.pool.next_change.wait()
        return name not in self.pool.connections

    async def _drain(self, worker: WorkerConnection) -> None:
        """Give a worker no new turns, and let it exit once its current turns have finished."""
        worker.draining = True
        self.pool.changed()

        def is_busy() -> bool:
            return bool(worker.open_orders) or self.scheduler.has_work_for(worker)

        while self.pool.connections.get(worker.name) is worker:
            if is_busy():
                await self.pool.next_change.wait()
                continue
            await self._clock.wait(_DRAIN_QUIET_S)
            if not is_busy():
                worker.transport.send(ShutdownAllowed())
                return
