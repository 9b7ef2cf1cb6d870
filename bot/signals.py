"""For a process whose only job is the bot."""

import asyncio
import signal

from .app import App
from .runtime.utils.tasks import Tasks


async def until_signalled(app: App) -> None:
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, app.stop)
    loop.add_signal_handler(signal.SIGTERM, app.stop)
    reloads = Tasks()
    loop.add_signal_handler(signal.SIGHUP, lambda: reloads.spawn(app.reload()))
    try:
        await app.run()
    finally:
        await reloads.close()
