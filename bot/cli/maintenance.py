"""The commands `backup`, `restore`, `prune` and `forget`. Only `restore` needs a stopped bot."""

import os
import time
from pathlib import Path
from typing import Annotated

import typer

from .options import UNITS, AppOption, Database, database_path, load_bot, parse_time

commands = typer.Typer()


def _parse_cutoff(text: str) -> float:
    """Parse `--older-than` strictly, because a slip here could remove all of the history."""
    if text.strip().endswith("m"):
        raise typer.BadParameter(f"{text!r} could mean minutes or months. Use s, h, d or w")
    if (moment := parse_time(text)) > time.time():
        raise typer.BadParameter(f"{text!r} is in the future")
    return moment


@commands.command()
def backup(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[PATH]",
            help="A new file that the agent cannot read. Default: one in LASTWORD_HOME/backups.",
        ),
    ] = None,
    full: Annotated[
        bool,
        typer.Option("--full", help="A zip file with the config and the agent's threads as well."),
    ] = False,
    database: Database = None,
) -> None:
    """Copy the database to a new file."""
    from ..runtime.store.schema import require_file
    from ..runtime.utils.home import Home
    from . import backups

    home, source = Home.from_environment(), database_path(database)
    require_file(source)
    path = path or backups.default_path(home, full=full)
    backups.require_hidden(path, source, home, full=full)
    backups.write(source, path, full_from=home if full else None)
    typer.echo(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB).")
    if full:
        typer.echo("It holds the secrets in your config. Keep it where the agent cannot read it.")


@commands.command()
def restore(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="From `lastword backup`.")],
) -> None:
    """Put a backup in place, while the bot is stopped."""
    from ..formatting import count
    from ..runtime.store.decisions import Replaced
    from ..runtime.utils.home import Home
    from . import backups

    restored = backups.restore(path, Home.from_environment(), os.environ)
    what = ["the database"] + ["the config"] * restored.config
    what += [count(restored.threads, "thread")] * bool(restored.threads)
    what += [f"the keys of {name}" for name in restored.keys]
    typer.echo(f"Restored from {path}: {', '.join(what)}.")
    if restored.history_since is Replaced.LATER:
        typer.echo("People, roles, invitations and grants stay as they were last decided.")
    else:
        ended = (
            "invitations and grants"
            if restored.history_since is Replaced.UNREADABLE
            else "invitations"
        )
        typer.echo(
            "There is no readable record of what was decided after this backup, so someone who was "
            f"removed since may be back: check /people. The backup's {ended} have ended."
        )
    if restored.forgotten:
        typer.echo(
            f"{count(restored.forgotten, 'request')} to forget a person came after this backup. "
            "Those conversations are deleted again: their files and threads when the bot starts."
        )
    if restored.unused_config:
        typer.echo(
            "Your config.toml stays, since the backup's has other allowlists or roles. "
            f"The backup's is {restored.unused_config}."
        )
    if restored.config:
        typer.echo("The token and the other settings are those of the backup: check them.")
    if restored.replaced:
        typer.echo(f"What was there before is in {restored.replaced}.")


@commands.command()
def prune(
    older_than: Annotated[
        float | None,
        typer.Option(
            parser=_parse_cutoff,
            metavar="WHEN",
            help="An age (90d) or UTC time. [default: store.retention_days]",
        ),
    ] = None,
) -> None:
    """Remove old turns and their files, but nothing unanswered or unsent."""
    from ..config.settings import load
    from ..formatting import count
    from ..runtime.store import pruning
    from ..runtime.utils.errors import LastwordError
    from ..runtime.utils.home import Home

    home = Home.from_environment()
    if older_than is None:
        if not (days := load(home.config).store.retention_days):
            raise LastwordError(
                "Nothing was removed. Give an age (--older-than 90d), or set store.retention_days."
            )
        older_than = time.time() - days * UNITS["d"]
    removed = pruning.prune(home, older_than)
    typer.echo(
        f"Removed {count(removed.turns, 'turn')}, {count(removed.inputs, 'input')}, "
        f"{count(removed.sends, 'send')} and {count(removed.files, 'file')}."
    )
    if removed.edited:
        typer.echo(f"Kept {count(removed.edited, 'attachment')} that the agent has edited.")


@commands.command()
def forget(
    person: Annotated[
        str, typer.Argument(metavar="PERSON", help="As CHANNEL:ID, such as telegram:123456789.")
    ],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for a confirmation.")] = False,
    app: AppOption = None,
) -> None:
    """Delete a person's private conversation, with its files, jobs and threads."""
    from ..runtime.utils.errors import LastwordError
    from .forget import forget as erase

    bot = load_bot(app)
    if not yes:
        typer.confirm(f"Delete the private conversation of {person} for good?", abort=True)
    erasure = erase(bot, person)
    if erasure.remaining:
        raise LastwordError(
            f"Not everything is deleted yet. {erasure.problem} "
            "The bot keeps trying whenever it runs."
        )
    if erasure.chats:
        typer.echo(f"Deleted the private conversation of {person}.")
    else:
        typer.echo(f"{person} has no private chat. What they wrote in shared chats stays.")
    copies = [*bot.home.backups.glob("*"), *bot.home.path.glob("replaced-*")]
    if copies:
        typer.echo(f"Backups are not changed. {bot.home.path} has {len(copies)} of them.")
