"""Offers each run to the right workers through Temporal, until one of them claims it.

An offer is identified by a ticket, which is an opaque id. A worker claims the run with it.
"""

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
from ...types.notice import Notice
from ...utils.clock import Clock
from ...utils.errors import LastwordError
from ...utils.tasks import Tasks
from ...workspace.ref import WorkspaceRef
from .. import temporal
from .connection import WorkerConnection
from .pool import Candidates, WorkerPool

log = logging.getLogger(__name__)

CALL_TIMEOUT_S = 4
RETRY_S = 1
_PROBE_INTERVAL_S = 30
_TYPICAL_CLAIM_S = 0.25  # most runs are claimed by then, which saves polling for the result


@dataclass(eq=False)
class Placement:
    """A run that is waiting for a worker."""

    order: Start
    agent: str | None
    on_waiting: Callable[[Notice], None]
    on_claimed: Callable[[WorkerConnection, str], None]  # takes the worker and the ticket
    ticket: str = field(default_factory=new_id)
    taken: bool = False
    task: asyncio.Task[None] | None = None


class RunScheduler:
    def __init__(
        self, config: temporal.TemporalConfig, pool: WorkerPool, clock: Clock, tasks: Tasks
    ) -> None:
        self.problem: str | None = None  # why Temporal cannot be used, for /healthz
        self._config = config
        self._pool = pool
        self._clock = clock
        self._tasks = tasks
        self._client: Client | None = None
        self._connected = asyncio.Event()
        self._waiting: dict[str, Placement] = {}  # by ticket

    async def run(self) -> None:
        """Execute the Temporal workflows until cancelled. Workers execute their activities."""
        self._tasks.spawn(self._probe_loop())
        while True:
            try:
                client = await self._config.connect("lastword bot")
                worker = Worker(
                    client, task_queue=temporal.BOT_QUEUE, workflows=[temporal.RunWorkflow]
                )
                self._client = client
                self._connected.set()
                await temporal.keep_polling(worker)
            except (*temporal.FAILURES, LastwordError) as error:
                self._record_problem(error)
            self._connected.clear()
            await self._clock.wait(RETRY_S)

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def place(self, placement: Placement) -> None:
        self._waiting[placement.ticket] = placement
        placement.task = self._tasks.spawn(self._keep_in_right_queue(placement))

    def withdraw(self, placement: Placement) -> None:
        if self._waiting.pop(placement.ticket, None) and placement.task:
            placement.task.cancel()
            self._pool.changed()

    def claim(self, ticket: str, worker: WorkerConnection) -> bool:
        """Give a run to a worker, if its ticket is unused and the worker is still a candidate."""
        placement = self._waiting.get(ticket)
        if not placement or worker not in self._candidates(placement).workers:
            return False
        placement.taken = True
        self.withdraw(placement)
        placement.on_claimed(worker, ticket)
        return True

    def has_work_for(self, worker: WorkerConnection) -> bool:
        return any(
            worker in self._candidates(placement).workers for placement in self._waiting.values()
        )

    async def _probe_loop(self) -> None:
        """Check Temporal regularly, so that `problem` is up to date even when there are no runs."""
        while await self._connected.wait():
            assert self._client
            try:
                async with self._clock.timeout(CALL_TIMEOUT_S):
                    await temporal.probe(self._client)
                self.problem = None
            except temporal.FAILURES as error:
                self._record_problem(error)
            await self._clock.wait(RETRY_S if self.problem else _PROBE_INTERVAL_S)

    def _candidates(self, placement: Placement) -> Candidates:
        return self._pool.candidates_for(placement.order, placement.agent)

    async def _keep_in_right_queue(self, placement: Placement) -> None:
        """Keep a ticket in the queue of its candidates, and move it whenever they change."""
        project = WorkspaceRef.parse(placement.order.setup.workspace).project or ""
        queued: asyncio.Task[None] | None = None
        queue = None
        try:
            while True:
                change, candidates = self._pool.next_change, self._candidates(placement)
                if (wanted := _queue_name(candidates, project)) != queue:
                    if queued:
                        queued.cancel()
                    queue = wanted
                    queued = (
                        self._tasks.spawn(self._offer_ticket(placement, queue)) if queue else None
                    )
                if not (queue or candidates.grace_s):
                    awaited = candidates.awaited
                    placement.on_waiting(
                        notices.worker_off(awaited) if awaited else notices.no_worker(project)
                    )
                await self._clock.wait(candidates.grace_s or None, change)
        finally:
            if queued:
                queued.cancel()

    async def _offer_ticket(self, placement: Placement, queue: str) -> None:
        """Start a workflow for a ticket, and another whenever one ends unclaimed.

        That happens if the worker was full or frozen, or if the Temporal server lost its state.
        """
        failures = int(bool(self.problem))
        while True:
            workflow_id = f"lastword-{placement.order.turn}-{new_id()}"
            try:
                await self._run_workflow(workflow_id, queue, placement.ticket)
                failures = 0
            except temporal.FAILURES as error:
                self._record_problem(error)
                failures += 1
                if failures > 1:  # a single failure may be only a restart or a busy moment
                    placement.on_waiting(notices.NO_TEMPORAL)
                await self._clock.wait(RETRY_S)
            finally:
                if not placement.taken:
                    self._tasks.spawn(self._terminate_workflow(workflow_id))

    async def _run_workflow(self, id: str, queue: str, ticket: str) -> None:
        if not await self._clock.wait(CALL_TIMEOUT_S, self._connected) or not self._client:
            raise TimeoutError("no connection")
        async with self._clock.timeout(CALL_TIMEOUT_S):
            handle = await self._client.start_workflow(
                temporal.RunWorkflow.run,
                args=[queue, ticket],
                id=id,
                task_queue=temporal.BOT_QUEUE,
                task_timeout=timedelta(seconds=CALL_TIMEOUT_S),
                request_eager_start=True,
            )
        await self._clock.wait(_TYPICAL_CLAIM_S)
        with suppress(WorkflowFailureError):
            await handle.result()

    async def _terminate_workflow(self, id: str) -> None:
        """Clean up an unclaimed workflow. This may fail, as a stale ticket is refused anyway."""
        with suppress(*temporal.FAILURES):
            if self._client:
                async with self._clock.timeout(CALL_TIMEOUT_S):
                    await self._client.get_workflow_handle(id).terminate()

    def _record_problem(self, error: Exception) -> None:
        if not self.problem:
            self.problem = self._config.problem(error)
            log.warning("%s", self.problem)


def _queue_name(candidates: Candidates, project: str) -> str | None:
    if candidates.any_worker:
        return temporal.project_queue(project)
    return temporal.worker_queue(candidates.workers[0].name) if candidates.workers else None
