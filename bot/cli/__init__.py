"""The `lastword` command line.

Each subcommand imports what it needs only when it runs, so that `--help` is quick.
"""

import atexit
import gc
import io
import sys
import threading
from typing import Annotated

import typer

from ..runtime.utils import platform
from ..runtime.utils.errors import LastwordError
from . import evals, maintenance, notify, reports, run, service, setup

_STARTUP_S = 5

app = typer.Typer(
    help="A Codex agent behind a Telegram bot. Every accepted message gets a last word.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (setup, run, service, notify, reports, evals, maintenance):
    app.add_typer(module.commands)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"lastword {version('lastword')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    pass


def _defer_garbage_collection() -> None:
    """Run the garbage collector less often for the first seconds, and skip it at the exit.

    Imports create many long-lived objects. Scanning them would take a quarter of a short command's
    time.
    """
    restore_threshold = threading.Timer(_STARTUP_S, gc.set_threshold, gc.get_threshold())
    restore_threshold.daemon = True
    restore_threshold.start()  # Otherwise a long-running bot's garbage would pile up.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def main() -> None:
    # python-telegram-bot imports httpx, which loads Rich and Pygments for a command line of its
    # own unless that import fails. They would be a fifth of the time to start.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    _defer_garbage_collection()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may lack a character.
    platform.adjust_defaults()
    try:
        app()
    except LastwordError as error:
        from ..formatting import for_terminal

        sys.exit(for_terminal(error))
