"""Keeps each run in the right queue of Temporal, until a worker claims it."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta

from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import Worker

from ... import notices
from ...agents.supervisor import new_id
from ...types.agent import Start
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ...workspace.ref import WorkspaceRef
from .. import temporal
from .connection import Connection
from .pool import Choice, WorkerPool

log = logging.getLogger(__name__)

CALL_S = 4
RETRY_S = 1
_WATCH_S = 30
_USUAL_S = 0.25  # most runs are claimed by then, and so need no watching


@dataclass(eq=False)
class Placement:
    order: Start
    agent: str | None
    waits: Callable[[str], None]  # given the chat's notice
    claimed: Callable[[Connection, str], None]  # given the ticket too
    ticket: str = field(default_factory=new_id)
    taken: bool = False
    task: asyncio.Task[None] | None = None


class RunScheduler:
    def __init__(
        self, server: temporal.Server, pool: WorkerPool, clock: Clock, tasks: Tasks
    ) -> None:
        self.problem: str | None = None
        self._server = server
        self._pool = pool
        self._clock = clock
        self._tasks = tasks
        self._client: Client | None = None
        self._connected = asyncio.Event()
        self._waiting: dict[str, Placement] = {}

    async def run(self) -> None:
        """Until cancelled. The bot runs the workflows, and the workers their activities."""
        self._tasks.spawn(self._watch())
        while True:
            try:
                client = await self._server.connect("lastword bot")
                worker = Worker(client, task_queue=temporal.BOT_QUEUE, workflows=[temporal.Run])
                self._client = client
                self._connected.set()
                await temporal.keep_polling(worker)
            except (*temporal.FAILURES, LastwordError) as error:
                self._failed(error)
            self._connected.clear()
            await self._clock.wait(RETRY_S)

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def place(self, placement: Placement) -> None:
        self._waiting[placement.ticket] = placement
        placement.task = self._tasks.spawn(self._keep_placed(placement))

    def withdraw(self, placement: Placement) -> None:
        if self._waiting.pop(placement.ticket, None) and placement.task:
            placement.task.cancel()
            self._pool.changed()

    def claim(self, ticket: str, worker: Connection) -> bool:
        """A ticket is good once, and only for a worker that the run may go to just now."""
        placement = self._waiting.get(ticket)
        if not placement or worker not in self._choice(placement).workers:
            return False
        placement.taken = True
        self.withdraw(placement)
        placement.claimed(worker, ticket)
        return True

    def has_work_for(self, worker: Connection) -> bool:
        return any(worker in self._choice(each).workers for each in self._waiting.values())

    async def _watch(self) -> None:
        """Keeps `problem` true while no run shows whether the server is there."""
        while await self._connected.wait():
            assert self._client
            try:
                async with self._clock.timeout(CALL_S):
                    await temporal.probe(self._client)
                self.problem = None
            except temporal.FAILURES as error:
                self._failed(error)
            await self._clock.wait(RETRY_S if self.problem else _WATCH_S)

    def _choice(self, placement: Placement) -> Choice:
        return self._pool.choose(placement.order, placement.agent)

    async def _keep_placed(self, placement: Placement) -> None:
        project = WorkspaceRef.parse(placement.order.setup.workspace).project or ""
        queued: asyncio.Task[None] | None = None
        queue = None
        try:
            while True:
                change, choice = self._pool.next_change, self._choice(placement)
                if (wanted := _queue(choice, project)) != queue:
                    if queued:
                        queued.cancel()
                    queue = wanted
                    queued = self._tasks.spawn(self._queue(placement, queue)) if queue else None
                if not (queue or choice.soon_s):
                    awaited = choice.awaited
                    placement.waits(
                        notices.worker_off(awaited) if awaited else notices.no_worker(project)
                    )
                await self._clock.wait(choice.soon_s or None, change)
        finally:
            if queued:
                queued.cancel()

    async def _queue(self, placement: Placement, queue: str) -> None:
        """A workflow may end unclaimed: its worker was full or frozen, or the server forgot it."""
        failures = int(bool(self.problem))
        while True:
            id = f"lastword-{placement.order.turn}-{new_id()}"
            try:
                await self._try(id, queue, placement.ticket)
                failures = 0
            except temporal.FAILURES as error:
                self._failed(error)
                if (
                    failures := failures + 1
                ) > 1:  # one call may have met a restart, or a busy moment
                    placement.waits(notices.NO_TEMPORAL)
                await self._clock.wait(RETRY_S)
            finally:
                if not placement.taken:
                    self._tasks.spawn(self._end(id))

    async def _try(self, id: str, queue: str, ticket: str) -> None:
        if not await self._clock.wait(CALL_S, self._connected) or not self._client:
            raise TimeoutError("no connection")
        async with self._clock.timeout(CALL_S):
            handle = await self._client.start_workflow(
                temporal.Run.run,
                args=[queue, ticket],
                id=id,
                task_queue=temporal.BOT_QUEUE,
                task_timeout=timedelta(seconds=CALL_S),
                request_eager_start=True,
            )
        await self._clock.wait(_USUAL_S)
        with suppress(WorkflowFailureError):
            await handle.result()

    async def _end(self, id: str) -> None:
        """Only to be tidy: whoever is given its ticket later is refused."""
        with suppress(*temporal.FAILURES):
            if self._client:
                async with self._clock.timeout(CALL_S):
                    await self._client.get_workflow_handle(id).terminate()

    def _failed(self, error: Exception) -> None:
        if not self.problem:
            self.problem = self._server.problem(error)
            log.warning("%s", self.problem)


def _queue(choice: Choice, project: str) -> str | None:
    if choice.is_open:
        return temporal.project_queue(project)
    return temporal.worker_queue(choice.workers[0].name) if choice.workers else None
