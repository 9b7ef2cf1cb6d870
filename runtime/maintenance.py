"""Background loops that delete old files and turns, and keep the search index up to date."""

import asyncio
import logging

from .outbox.outbox import Outbox
from .store import search
from .store.pruning import prune
from .utils.clock import Clock
from .utils.errors import LastwordError
from .utils.home import Home
from .workspace.router import WorkspaceRouter

log = logging.getLogger(__name__)

PRUNE_EVERY_S = 3600
INDEX_EVERY_S = 60
_INDEX_BATCH = 20  # The bot's commits wait for a batch.
_PAUSE_S = 0.05  # between two batches, so that the bot's own writes get through


async def prune_loop(
    home: Home,
    retention_days: float | None,
    workspaces: WorkspaceRouter,
    outbox: Outbox,
    clock: Clock,
) -> None:
    """Every hour, delete old outgoing files, and turns that are past the retention period."""
    while True:
        try:
            await asyncio.to_thread(workspaces.staging.prune, outbox.unsent_files())
            await asyncio.to_thread(workspaces.files.prune)
            if retention_days:
                await asyncio.to_thread(prune, home, clock.now() - retention_days * 86_400)
        except (LastwordError, OSError) as error:
            log.warning("Removing old data failed, and will be tried again: %s", error)
        await clock.wait(PRUNE_EVERY_S)


async def index_loop(home: Home, clock: Clock) -> None:
    """Index new messages every minute. Until then, a search finds them in the tables."""
    while True:
        await clock.wait(INDEX_EVERY_S)
        try:
            while await asyncio.to_thread(search.index_batch, home.database, _INDEX_BATCH):
                await clock.sleep(_PAUSE_S)
        except LastwordError as error:
            log.warning("Indexing for search failed, and will be tried again: %s", error)
