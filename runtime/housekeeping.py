"""Once an hour: drops old copies of sent files, and old turns if a retention is set."""

import asyncio
import logging

from runtime.conversation.services import Services
from runtime.store.upkeep import prune
from runtime.support.clock import Clock
from runtime.support.errors import LastwordError
from runtime.support.home import Home

log = logging.getLogger(__name__)

EVERY_S = 3600


async def keep_house(
    home: Home, retention_days: float | None, services: Services, clock: Clock
) -> None:
    while True:
        try:
            await asyncio.to_thread(services.staging.sweep, services.outbox.unsent_files())
            if retention_days:
                await asyncio.to_thread(prune, home, clock.now() - retention_days * 86_400)
        except (LastwordError, OSError) as error:
            log.warning("Removing old data failed, and will be tried again: %s", error)
        await asyncio.sleep(EVERY_S)
