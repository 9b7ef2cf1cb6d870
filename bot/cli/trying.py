"""`lastword demo`."""

import typer

commands = typer.Typer()


@commands.command()
def demo() -> None:
    """Play a few short chats. Needs no token, login or network."""
    import asyncio

    from bot.testing.demo import play

    asyncio.run(play(typer.echo))
