"""For a process whose only job is the bot."""

import asyncio
import signal
from collections.abc import Callable

from .app import App


async def until_signalled(app: App, interrupt: Callable[[], None] | None = None) -> None:
    """`interrupt` is for Ctrl-C, if that is to do something other than stop."""
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, interrupt or app.stop)
    loop.add_signal_handler(signal.SIGTERM, app.stop)
    await app.run()
