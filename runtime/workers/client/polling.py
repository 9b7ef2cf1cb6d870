"""Takes tickets from Temporal: from the worker's own queue, and from each of its projects'."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Protocol

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotPermit,
    Worker,
    WorkerTuner,
)

from ...utils.clock import Clock
from .. import temporal

log = logging.getLogger(__name__)

RETRY_S = 1
_BEAT_S = 1


class SlotProvider(Protocol):
    def has_room(self, *, own: bool) -> bool: ...
    async def room(self, *, own: bool) -> None: ...
    def claim(self, ticket: str) -> asyncio.Future[bool]: ...


async def poll(
    server: temporal.Server, name: str, projects: Iterable[str], taker: SlotProvider, clock: Clock
) -> None:
    """Until cancelled. Raises `LastwordError` if the server will never let it in."""
    queues = {temporal.worker_queue(name): True}
    queues |= {temporal.project_queue(each): False for each in projects}
    warned = False
    while True:
        try:
            client = await server.connect(name)
            await temporal.probe(client)
            log.info("Taking runs from Temporal at %s.", server.address)
            warned = False
            async with asyncio.TaskGroup() as group:
                for queue, own in queues.items():
                    group.create_task(temporal.keep_polling(_worker(client, queue, taker, own)))
        except* temporal.FAILURES as errors:
            if not warned:
                log.warning("%s Waiting for it.", server.problem(errors.exceptions[0]))
            warned = True
        await clock.wait(RETRY_S)


def _worker(client: Client, queue: str, taker: SlotProvider, own: bool) -> Worker:
    @activity.defn(name=temporal.ACTIVITY)
    async def run(ticket: str) -> str:
        """The run lives outside its activity, so it goes on if Temporal gives up on it."""
        # A poll that was under way as the last slot went may still bring a ticket.
        while not taker.has_room(own=own):
            if not own:
                return "declined"
            room = asyncio.create_task(taker.room(own=True))
            try:
                await _beating_until(room)
            finally:
                room.cancel()
        await _beating_until(over := taker.claim(ticket))
        return "ended" if over.result() else "refused"

    unused = FixedSizeSlotSupplier(1)
    return Worker(
        client,
        task_queue=queue,
        activities=[run],
        max_concurrent_activity_task_polls=1,
        max_heartbeat_throttle_interval=timedelta(seconds=_BEAT_S),
        tuner=WorkerTuner.create_composite(
            activity_supplier=_Slots(lambda: taker.room(own=own)),
            workflow_supplier=unused,
            local_activity_supplier=unused,
            nexus_supplier=unused,
        ),
    )


async def _beating_until(done: asyncio.Future[bool] | asyncio.Future[None]) -> None:
    while not (await asyncio.wait([done], timeout=_BEAT_S))[0]:
        activity.heartbeat()


class _Slots(CustomSlotSupplier):
    """All queues share the slots. So a poll holds none, and only waits until one is free."""

    def __init__(self, room: Callable[[], Awaitable[None]]) -> None:
        self._room = room

    async def reserve_slot(self, ctx: object) -> SlotPermit:
        await self._room()
        return SlotPermit()

    def try_reserve_slot(self, ctx: object) -> None:
        return None

    def mark_slot_used(self, ctx: object) -> None:
        pass

    def release_slot(self, ctx: object) -> None:
        pass
