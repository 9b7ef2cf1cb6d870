"""`lastword run`: the bot."""

from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from bot.app import App

commands = typer.Typer()


@commands.command()
def run() -> None:
    """Run the bot, until Ctrl-C or SIGTERM."""
    import asyncio
    import os

    from bot import logs
    from bot.app import App
    from bot.settings import load
    from runtime.home import Home

    home = Home.from_environment()
    settings = load(home.config)
    logs.configure(settings.log)
    asyncio.run(_until_signalled(App(settings, home, env=os.environ)))


async def _until_signalled(app: "App") -> None:
    import asyncio
    import signal

    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, app.stop)
    await app.run()
