"""`run`, `chat` and `demo`: the runtime behind Telegram, this terminal, or stand-ins."""

from typing import Annotated

import typer

from .own_bot import AppOption, find_bot

commands = typer.Typer()


@commands.command()
def run(app: AppOption = None) -> None:
    """Run the bot, until Ctrl-C or SIGTERM."""
    find_bot(app).run()


@commands.command()
def chat(
    workspace: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Default: agent.workspace, or else this folder."),
    ] = None,
    app: AppOption = None,
) -> None:
    """Talk to the agent in this terminal. Needs no Telegram."""
    import asyncio
    import os

    from .. import logs
    from ..channels.terminal.front import Terminal
    from ..running import until_signalled
    from ..settings import parse

    bot = find_bot(app)
    settings = bot.read_settings()
    given = parse(agent={"workspace": workspace or settings.agent.workspace or "."})
    agent = settings.agent.model_copy(update={"workspace": given.agent.workspace})
    logs.configure(settings.log, quiet=True)
    terminal = Terminal(
        settings.model_copy(update={"agent": agent}), bot.home, bot.additions, os.environ
    )
    bot.running_as(terminal.app)
    asyncio.run(until_signalled(terminal.app, terminal.interrupt))


@commands.command()
def demo() -> None:
    """Play a few short chats. Needs no token, login or network."""
    import asyncio

    from ..testing.demo import play

    asyncio.run(play(typer.echo))
