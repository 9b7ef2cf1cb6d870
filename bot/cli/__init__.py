"""The `lastword` command. Each command imports what it needs when it runs, so --help is quick."""

import atexit
import gc
import io
import sys
import threading
from typing import Annotated

import typer

from ..runtime.utils import platform
from ..runtime.utils.errors import LastwordError
from . import maintenance, notify, reports, run, setup

_START_S = 5

app = typer.Typer(
    help="A Codex agent behind a Telegram bot. Every accepted message gets a last word.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (setup, run, notify, reports, maintenance):
    app.add_typer(module.commands)


def _say_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"lastword {version('lastword')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_say_version, is_eager=True),
    ] = False,
) -> None:
    pass


def _collect_less_at_first() -> None:
    """Imports make many objects that last. Looking for garbage among them, as they are made and
    again at the exit, would be a quarter of a short command's time."""
    as_usual = threading.Timer(_START_S, gc.set_threshold, gc.get_threshold())
    as_usual.daemon = True
    as_usual.start()  # or a bot's garbage would pile up for days
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main() -> None:
    # python-telegram-bot imports httpx, which loads Rich and Pygments for a command line of its
    # own unless that import fails. They would be a fifth of the time to start.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    _collect_less_at_first()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has every character
    platform.adjust_defaults()
    try:
        app()
    except LastwordError as error:
        from ..formatting import for_terminal

        sys.exit(for_terminal(error))
