"""For a process whose only job is the bot."""

import asyncio
import signal

from .app import App


async def until_signalled(app: App) -> None:
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, app.stop)
    loop.add_signal_handler(signal.SIGTERM, app.stop)
    await app.run()
