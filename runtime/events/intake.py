"""Brings events into the inbox: from senders in this process, and from other processes."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from itertools import count

from ..types.channel import Accept
from ..types.messages import Inbound
from ..utils.clock import Clock, backoff
from ..utils.errors import InboxFull
from ..utils.home import Home

log = logging.getLogger(__name__)


async def submit_with_retry(accept: Accept, events: Sequence[Inbound], clock: Clock) -> None:
    """Commit events to the inbox, and keep trying for as long as it is full.

    This is for senders that cannot be told to try again, such as a schedule or an MCP server.
    """
    for failures in count(1):
        try:
            await accept(events)
            return
        except InboxFull:
            if failures == 1:
                log.warning("The inbox is full. Events of %s wait for room.", events[0].source)
            # Not `sleep`, which a test's clock skips: only real turns make room in the inbox.
            await clock.wait(backoff(failures, first=0.05, maximum=5))


async def watch_wakeup_fifo(home: Home, on_wakeup: Callable[[], Awaitable[None]]) -> None:
    """Call `on_wakeup` at once, and then each time another process writes to the wakeup FIFO."""
    with suppress(FileExistsError):
        os.mkfifo(home.wakeup_fifo, 0o600)
    # Opened for writing too, so that a read never sees the end of the file.
    fifo = os.open(home.wakeup_fifo, os.O_RDWR | os.O_NONBLOCK)
    loop, woken = asyncio.get_running_loop(), asyncio.Event()

    def on_readable() -> None:
        os.read(fifo, 4096)
        woken.set()

    loop.add_reader(fifo, on_readable)
    try:
        while True:
            await on_wakeup()
            await woken.wait()
            woken.clear()
    finally:
        loop.remove_reader(fifo)
        os.close(fifo)
