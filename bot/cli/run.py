"""The commands that run Lastword: `run`, `chat`, `worker` and `demo`."""

from typing import Annotated, Literal

import typer

from .options import AppOption, load_bot

commands = typer.Typer()


@commands.command()
def run(app: AppOption = None) -> None:
    """Run the bot, until Ctrl-C or SIGTERM. SIGHUP reads config.toml again."""
    load_bot(app).run()


@commands.command()
def chat(
    workspace: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Default: agent.workspace, or else this folder."),
    ] = None,
    app: AppOption = None,
) -> None:
    """Talk to the agent in this terminal. Joins a running bot, and needs no Telegram."""
    import asyncio

    from .chat import chat as run_chat

    asyncio.run(run_chat(load_bot(app), workspace))


@commands.command()
def worker(app: AppOption = None) -> None:
    """Work on this machine's projects for a bot elsewhere. SIGTERM lets its turns finish."""
    import asyncio

    from ..bootstrap.worker import run_worker

    asyncio.run(run_worker(load_bot(app)))


@commands.command()
def demo(
    agent: Annotated[
        Literal["codex", "claude"], typer.Option(help="The agent that plays them.")
    ] = "codex",
) -> None:
    """Play a few short chats. Needs no token, login or network."""
    import asyncio

    from ..testing.demo import play

    asyncio.run(play(typer.echo, claude=agent == "claude"))
