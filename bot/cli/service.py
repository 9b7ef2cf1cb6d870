"""The `lastword service` commands, which keep the bot running with systemd."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from .options import AppOption, load_bot

if TYPE_CHECKING:
    from ..service.systemd import Service

commands = typer.Typer(
    name="service", help="Keep the bot running, as a systemd user service.", no_args_is_help=True
)


@commands.command()
def install(
    app: AppOption = None,
    only_print: Annotated[
        bool, typer.Option("--print", help="Show the unit, and change nothing.")
    ] = False,
) -> None:
    """Start or restart the bot as a service, with this shell's PATH and folder."""
    from ..service.systemd import Service
    from ..service.unit import unit_text

    bot = load_bot(app)
    if only_print:
        typer.echo(unit_text(bot.home, app, os.environ), nl=False)
    else:
        Service(bot.home).install(bot.read_settings(), app)


@commands.command()
def status(app: AppOption = None) -> None:
    """Show whether the service is running. Exits with 0 if it is."""
    raise typer.Exit(_service(app).show_status())


@commands.command()
def logs(
    lines: Annotated[int, typer.Option("--lines", "-n", min=0, help="How many to show.")] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing new ones.")] = False,
    app: AppOption = None,
) -> None:
    """Show the last lines of the service's log."""
    raise typer.Exit(_service(app).show_logs(lines, follow=follow))


@commands.command()
def uninstall(app: AppOption = None) -> None:
    """Stop the bot and remove its service. Its settings and data stay."""
    _service(app).uninstall()


def _service(app: str | None) -> "Service":
    from ..service.systemd import Service

    return Service(load_bot(app).home)
