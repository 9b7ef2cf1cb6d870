"""Takes what another process has put in the inbox, as soon as it rings, and with no polling."""

import asyncio
import os
from contextlib import suppress

from ..types.channel import Accept
from ..utils.home import Home


async def watch_wakeup_fifo(home: Home, accept: Accept) -> None:
    with suppress(FileExistsError):
        os.mkfifo(home.wakeup_fifo, 0o600)
    # As a writer too, it sees no end of file.
    pipe = os.open(home.wakeup_fifo, os.O_RDWR | os.O_NONBLOCK)
    loop, rung = asyncio.get_running_loop(), asyncio.Event()

    def hear() -> None:
        os.read(pipe, 4096)
        rung.set()

    loop.add_reader(pipe, hear)
    try:
        while True:
            await accept([])
            await rung.wait()
            rung.clear()
    finally:
        loop.remove_reader(pipe)
        os.close(pipe)
