"""Commands that copy, replace or tidy the database. All but `restore` work beside a bot."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer

from .options import UNITS, Database, database_path, parse_time

commands = typer.Typer()


def _cutoff(text: str) -> float:
    """A slip here would remove everything."""
    if text.strip().endswith("m"):
        raise typer.BadParameter(f"{text!r} could mean minutes or months. Use s, h, d or w")
    if (moment := parse_time(text)) > time.time():
        raise typer.BadParameter(f"{text!r} is in the future")
    return moment


@commands.command()
def backup(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A file that does not exist yet.")],
    full: Annotated[
        bool,
        typer.Option("--full", help="A zip file with the config and the agent's threads as well."),
    ] = False,
    database: Database = None,
) -> None:
    """Copy the database to a new file."""
    from runtime.support.home import Home

    from . import backups

    homes = (Home.from_environment(), _codex_home()) if full else None
    backups.write(database_path(database), path, full=homes)
    typer.echo(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")
    if full:
        typer.echo(
            "It holds the secrets in your config, so only you can read it. "
            "The agent runs as you: keep it in LASTWORD_HOME, or off this machine."
        )


@commands.command()
def restore(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="From `lastword backup`.")],
) -> None:
    """Put a backup in place, while the bot is stopped."""
    from runtime.support.home import Home

    from ..words import count
    from . import backups

    done = backups.restore(path, Home.from_environment(), _codex_home())
    what = ["the database"] + ["the config"] * done.config
    what += [count(done.threads, "thread")] * bool(done.threads)
    what += [f"the keys of {name}" for name in done.keys]
    typer.echo(f"Restored from {path}: {', '.join(what)}.")
    if done.config:
        typer.echo("The token and the allowlists are those of the backup: check them.")
    if done.replaced:
        typer.echo(f"What was there before is in {done.replaced}.")


def _codex_home() -> Path:
    from runtime.agents.codex.sandbox import home_as_named

    return home_as_named(os.environ)


@commands.command()
def prune(
    older_than: Annotated[
        float | None,
        typer.Option(
            parser=_cutoff,
            metavar="WHEN",
            help="An age (90d) or UTC time. [default: store.retention_days]",
        ),
    ] = None,
) -> None:
    """Remove old turns and their files, but nothing unanswered or unsent."""
    from runtime.store import upkeep
    from runtime.support.errors import LastwordError
    from runtime.support.home import Home

    from ..settings import load
    from ..words import count

    home = Home.from_environment()
    if older_than is None:
        if not (days := load(home.config).store.retention_days):
            raise LastwordError(
                "Nothing was removed. Give an age (--older-than 90d), or set store.retention_days."
            )
        older_than = time.time() - days * UNITS["d"]
    gone = upkeep.prune(home, older_than)
    typer.echo(
        f"Removed {count(gone.turns, 'turn')}, {count(gone.inputs, 'input')}, "
        f"{count(gone.sends, 'send')} and {count(gone.files, 'file')}."
    )
    if gone.edited:
        typer.echo(f"Kept {count(gone.edited, 'attachment')} that the agent has edited.")
