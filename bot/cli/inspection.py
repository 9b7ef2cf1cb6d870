"""Commands that read or tidy the database. All but `restore` work while the bot runs."""

import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()
turns = typer.Typer()
commands.add_typer(turns, name="turns")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_FOLLOW_EVERY_S = 0.5


class Outcome(StrEnum):
    answered = "answered"
    silent = "silent"
    stopped = "stopped"
    failed = "failed"
    open = "open"


def _moment(text: str) -> float:
    if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", text.strip()):
        return max(0, time.time() - float(age[1]) * _UNITS[age[2]])
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip())
        if 1970 <= moment.year < 9999:
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    raise typer.BadParameter(
        f"{text!r} is neither an age (30m, 12h, 7d) nor a UTC time (2026-03-01, 2026-03-01T14:30)"
    )


def _cutoff(text: str) -> float:
    """A slip here would remove everything."""
    if text.strip().endswith("m"):
        raise typer.BadParameter(f"{text!r} could mean minutes or months. Use s, h, d or w")
    if (moment := _moment(text)) > time.time():
        raise typer.BadParameter(f"{text!r} is in the future")
    return moment


_FORM = "a conversation, such as telegram:CHAT or telegram:CHAT/TOPIC"


def _conversation(text: str) -> str:
    from runtime.protocols.messages import Address

    try:
        return str(Address.parse(text if ":" in text else f"telegram:{text}", _FORM))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _database(given: Path | None) -> Path:
    from runtime.support.home import Home

    return given or Home.from_environment().database


@contextmanager
def _reading(given: Path | None) -> Iterator[Path]:
    """SQLite keeps no checksums, so rubbish inside a value shows only when that value is used."""
    from runtime.store.connection import Damaged

    database = _database(given)
    try:
        yield database
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged(database, f"a row makes no sense: {error!r}") from error


def _when(meaning: str) -> object:
    return typer.Option(parser=_moment, metavar="WHEN", help=meaning)


Database = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Another database, such as a backup.")
]
Since = Annotated[float | None, _when("From this age (30m, 12h, 7d) or UTC time (2026-03-01).")]
Until = Annotated[float | None, _when("Before this age or UTC time.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
JsonLines = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
Limit = Annotated[
    int, typer.Option("--limit", "-n", min=0, max=1_000_000, help="How many of the latest.")
]
TurnId = Annotated[int, typer.Argument(metavar="ID", help="From `lastword turns`.")]


@turns.callback(invoke_without_command=True)
def list_turns(
    context: typer.Context,
    conversation: Annotated[
        str | None,
        typer.Option(parser=_conversation, metavar="CHAT", help="Such as telegram:1001."),
    ] = None,
    outcome: Annotated[Outcome | None, typer.Option(help="How the turn ended.")] = None,
    since: Since = None,
    until: Until = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help="As for `lastword search`.")
    ] = None,
    limit: Limit = 20,
    as_json: JsonLines = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on as turns open and end.")
    ] = False,
    database: Database = None,
) -> None:
    """List recent turns, explain one, or export one as a test."""
    if context.invoked_subcommand:
        context.obj = database
        return
    from runtime.store.reports.history import Filter, History
    from runtime.support.secrets import scrub

    from ..inspect.listing import TURNS_HEADING, turn_line

    wanted = Filter(conversation, outcome, since, until, search and scrub(search))
    with _reading(database) as path, suppress(KeyboardInterrupt):
        steps = History(path).follow(wanted, limit=limit)
        found = next(steps)
        if not (found or follow):
            typer.echo("No turns match." if wanted != Filter() else "No turns yet.", err=True)
        elif not as_json:
            typer.echo(TURNS_HEADING)
        while True:
            for summary in found:
                typer.echo(json.dumps(summary.as_json()) if as_json else turn_line(summary))
            if not follow:
                break
            time.sleep(_FOLLOW_EVERY_S)
            found = next(steps)


@turns.command()
def show(
    context: typer.Context, turn: TurnId, as_json: AsJson = False, database: Database = None
) -> None:
    """Show a turn's timeline, and why it ended as it did."""
    from runtime.store.reports.history import History

    from ..inspect.timeline import as_text

    as_json |= bool(context.parent and context.parent.params["as_json"])
    with _reading(database or context.obj) as path:
        story = History(path).story(turn)
        text = json.dumps(story.as_json(), indent=2) if as_json else as_text(story)
    typer.echo(text)


@turns.command()
def export(
    context: typer.Context,
    turn: TurnId,
    run_commands: Annotated[
        bool, typer.Option("--run-commands", help="Let the test run the recorded commands again.")
    ] = False,
    database: Database = None,
) -> None:
    """Print a pytest file that replays a turn."""
    from runtime.store.reports.history import History

    from ..testing.export import as_test

    with _reading(database or context.obj) as path:
        source = as_test(History(path).story(turn), run_commands=run_commands)
    # Python source is UTF-8, whatever the terminal's encoding.
    typer.echo(source.encode(), nl=False)


@commands.command()
def search(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="Words, or parts of words.")],
    limit: Limit = 20,
    as_json: JsonLines = False,
    database: Database = None,
) -> None:
    """Find turns, and messages that got no turn, by anything that was said or went wrong."""
    from runtime.store.reports.history import Filter, History
    from runtime.store.reports.loose import loose_inputs, newest_first
    from runtime.support.secrets import scrub

    from ..inspect.listing import TURNS_HEADING, found_json, found_line

    wanted = Filter(search=scrub(" ".join(text)).strip())
    if not wanted.search:
        raise typer.BadParameter("give a word to look for", param_hint="TEXT")
    with _reading(database) as path:
        turns = History(path).turns(wanted, limit=limit)
        found = newest_first(turns, loose_inputs(path, wanted, limit=limit))[:limit]
        if not found:
            typer.echo("Nothing matches.", err=True)
        elif not as_json:
            typer.echo(TURNS_HEADING)
        for each in reversed(found):
            typer.echo(json.dumps(found_json(each)) if as_json else found_line(each))


@commands.command()
def stats(
    since: Annotated[float | None, _when("From this age or UTC time. [default: 7d]")] = None,
    until: Until = None,
    as_json: AsJson = False,
    database: Database = None,
) -> None:
    """Show outcomes, latency and tokens, by day, model, conversation and person."""
    from runtime.store.reports import people
    from runtime.store.reports import stats as store

    from ..inspect.reports import spending_text, stats_text

    if since is None:
        since = (time.time() if until is None else until) - _UNITS["w"]
    with _reading(database) as path:
        figures = store.stats(path, since, until)
        spent = people.by_person(path, time.time())
    if as_json:
        by_person = {person: asdict(each) for person, each in spent.items()}
        typer.echo(json.dumps(asdict(figures) | {"by_person": by_person}, indent=2))
    else:
        typer.echo("\n\n".join(filter(None, [stats_text(figures, since), spending_text(spent)])))


@commands.command()
def approvals(
    person: Annotated[
        str | None, typer.Option(metavar="ID", help="Who asked or decided, such as telegram:1001.")
    ] = None,
    since: Since = None,
    limit: Limit = 20,
    as_json: JsonLines = False,
    database: Database = None,
) -> None:
    """List who asked for what, who decided, and when."""
    from runtime.store.reports import people

    from ..inspect.listing import approval_text

    if person and ":" not in person:
        raise typer.BadParameter("give CHANNEL:ID, such as telegram:1001", param_hint="--person")
    with _reading(database) as path:
        found = people.approvals(path, since=since, person=person, limit=limit)
        if not found:
            typer.echo("No approvals match." if person or since else "No approvals yet.", err=True)
        for row in found:
            typer.echo(json.dumps(row.model_dump()) if as_json else approval_text(row))


@commands.command()
def audit(since: Since = None, as_json: AsJson = False, database: Database = None) -> None:
    """Check that every accepted message got a last word."""
    from runtime.store.reports import audit as store

    from ..inspect.reports import audit_text

    with _reading(database) as path:
        report = store.audit(path, time.time(), since)
    typer.echo(json.dumps(asdict(report), indent=2) if as_json else audit_text(report))
    raise typer.Exit(1 if report.findings else 0)


@commands.command()
def inspect(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 0,
    database: Database = None,
) -> None:
    """Browse turns and charts in a page served on loopback."""
    import asyncio

    from ..inspect.server import serving

    async def serve() -> None:
        async with serving(_database(database), port) as link:
            typer.echo(f"Open {link}\nAnyone with this link can read the chats. Ctrl-C stops.")
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(serve())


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
    backups.write(_database(database), path, full=homes)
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
        older_than = time.time() - days * _UNITS["d"]
    gone = upkeep.prune(home, older_than)
    typer.echo(
        f"Removed {count(gone.turns, 'turn')}, {count(gone.inputs, 'input')}, "
        f"{count(gone.sends, 'send')} and {count(gone.files, 'file')}."
    )
