"""The `lastword` command. Each command imports what it needs when it runs, so --help is quick."""

import io
import sys

import typer

from bot.cli import inspection, notify, running, setup
from runtime.errors import LastwordError

app = typer.Typer(
    help="A Codex agent behind a Telegram bot. Every accepted message gets a last word.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for module in (setup, running, notify, inspection):
    app.add_typer(module.commands)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # not every locale has every character
    try:
        app()
    except LastwordError as error:
        from bot.words import visible
        from runtime.secrets import scrub

        sys.exit(visible(scrub(str(error))))
