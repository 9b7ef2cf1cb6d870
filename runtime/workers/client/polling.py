"""Polls Temporal for tickets, on the worker's direct queue and on its projects' queues."""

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
_HEARTBEAT_INTERVAL_S = 1


class SlotProvider(Protocol):
    """The worker's capacity for runs. `direct` means a ticket from the worker's direct queue."""

    def has_free_slot(self, *, direct: bool) -> bool: ...
    async def wait_for_slot(self, *, direct: bool) -> None: ...
    def claim(self, ticket: str) -> asyncio.Future[bool]: ...


async def poll(
    config: temporal.TemporalConfig,
    name: str,
    projects: Iterable[str],
    slots: SlotProvider,
    clock: Clock,
) -> None:
    """Poll until cancelled, and reconnect as needed.

    Raises `LastwordError` if Temporal's settings are wrong.
    """
    queues = {temporal.worker_queue(name): True}
    queues |= {temporal.project_queue(project): False for project in projects}
    warned = False
    while True:
        try:
            client = await config.connect(name)
            await temporal.probe(client)
            log.info("Taking runs from Temporal at %s.", config.address)
            warned = False
            async with asyncio.TaskGroup() as group:
                for queue, direct in queues.items():
                    group.create_task(
                        temporal.keep_polling(_temporal_worker(client, queue, slots, direct))
                    )
        except* temporal.FAILURES as errors:
            if not warned:
                log.warning("%s Waiting for it.", config.problem(errors.exceptions[0]))
            warned = True
        await clock.wait(RETRY_S)


def _temporal_worker(client: Client, queue: str, slots: SlotProvider, direct: bool) -> Worker:
    @activity.defn(name=temporal.ACTIVITY)
    async def run(ticket: str) -> str:
        """Claim a ticket. The run is a separate task, so it survives a loss of this activity."""
        # A poll that was in progress when the last slot was taken may still bring a ticket.
        while not slots.has_free_slot(direct=direct):
            if not direct:
                return "declined"
            slot_free = asyncio.create_task(slots.wait_for_slot(direct=True))
            try:
                await _heartbeat_until(slot_free)
            finally:
                slot_free.cancel()
        await _heartbeat_until(finished := slots.claim(ticket))
        return "ended" if finished.result() else "refused"

    unused = FixedSizeSlotSupplier(1)
    return Worker(
        client,
        task_queue=queue,
        activities=[run],
        max_concurrent_activity_task_polls=1,
        max_heartbeat_throttle_interval=timedelta(seconds=_HEARTBEAT_INTERVAL_S),
        tuner=WorkerTuner.create_composite(
            activity_supplier=_Slots(lambda: slots.wait_for_slot(direct=direct)),
            workflow_supplier=unused,
            local_activity_supplier=unused,
            nexus_supplier=unused,
        ),
    )


async def _heartbeat_until(done: asyncio.Future[bool] | asyncio.Future[None]) -> None:
    while not (await asyncio.wait([done], timeout=_HEARTBEAT_INTERVAL_S))[0]:
        activity.heartbeat()


class _Slots(CustomSlotSupplier):
    """Lets a poll start once a slot is free. It reserves none, because all queues share them."""

    def __init__(self, wait_for_slot: Callable[[], Awaitable[None]]) -> None:
        self._wait_for_slot = wait_for_slot

    async def reserve_slot(self, ctx: object) -> SlotPermit:
        await self._wait_for_slot()
        return SlotPermit()

    def try_reserve_slot(self, ctx: object) -> None:
        return None

    def mark_slot_used(self, ctx: object) -> None:
        pass

    def release_slot(self, ctx: object) -> None:
        pass
