"""Once an hour: drops old copies of sent files, and old turns if a retention is set."""

import asyncio
import logging

from runtime.outbox.outbox import Outbox
from runtime.store.upkeep import prune
from runtime.support.clock import Clock
from runtime.support.errors import LastwordError
from runtime.support.home import Home
from runtime.workspace.staging import Staging

log = logging.getLogger(__name__)

EVERY_S = 3600


async def keep_house(
    home: Home, retention_days: float | None, staging: Staging, outbox: Outbox, clock: Clock
) -> None:
    while True:
        try:
            await asyncio.to_thread(staging.sweep, outbox.unsent_files())
            if retention_days:
                await asyncio.to_thread(prune, home, clock.now() - retention_days * 86_400)
        except (LastwordError, OSError) as error:
            log.warning("Removing old data failed, and will be tried again: %s", error)
        await clock.wait(EVERY_S)
