"""`run`, `chat` and `demo`: the runtime behind Telegram, this terminal, or stand-ins."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..app import App

commands = typer.Typer()


@commands.command()
def run() -> None:
    """Run the bot, until Ctrl-C or SIGTERM."""
    import asyncio
    import os

    from runtime.support.home import Home

    from .. import logs
    from ..app import App
    from ..channels.telegram.front import Telegram
    from ..settings import load

    home = Home.from_environment()
    settings = load(home.config)
    logs.configure(settings.log)
    app = App(settings, home, Telegram(settings.telegram), env=os.environ)
    asyncio.run(_until_signalled(app, app.stop))


@commands.command()
def chat(
    workspace: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Default: agent.workspace, or else this folder."),
    ] = None,
) -> None:
    """Talk to the agent in this terminal. Needs no Telegram."""
    import asyncio
    import os

    from runtime.support.home import Home

    from .. import logs
    from ..channels.terminal.front import Terminal
    from ..settings import load, parse

    home = Home.from_environment()
    settings = load(home.config)
    given = parse(agent={"workspace": workspace or settings.agent.workspace or "."})
    agent = settings.agent.model_copy(update={"workspace": given.agent.workspace})
    logs.configure(settings.log, quiet=True)
    terminal = Terminal(settings.model_copy(update={"agent": agent}), home, os.environ)
    asyncio.run(_until_signalled(terminal.app, terminal.interrupt))


@commands.command()
def demo() -> None:
    """Play a few short chats. Needs no token, login or network."""
    import asyncio

    from ..testing.demo import play

    asyncio.run(play(typer.echo))


async def _until_signalled(app: "App", interrupt: Callable[[], None]) -> None:
    import asyncio
    import signal

    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, interrupt)
    loop.add_signal_handler(signal.SIGTERM, app.stop)
    await app.run()
