"""Commands that report on the database, such as `turns` and `stats`, with or without a bot."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..registry import DEFAULT_CHANNEL
from .options import UNITS, Database, database_path, parse_time

commands = typer.Typer()
turns = typer.Typer()
commands.add_typer(turns, name="turns")

_FOLLOW_EVERY_S = 0.5


class OutcomeFilter(StrEnum):
    answered = "answered"
    silent = "silent"
    stopped = "stopped"
    failed = "failed"
    open = "open"


_ADDRESS_FORM = "a conversation, such as telegram:CHAT or telegram:CHAT/TOPIC"


def _parse_conversation(text: str) -> str:
    from ..runtime.types.messages import Address

    try:
        return str(
            Address.parse(text if ":" in text else f"{DEFAULT_CHANNEL}:{text}", _ADDRESS_FORM)
        )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


@contextmanager
def _reading(given: Path | None) -> Iterator[Path]:
    """Yield the database's path, and turn an error caused by a damaged row into a clear message.

    SQLite keeps no checksums, so damage inside a value shows only when that value is used.
    """
    from ..runtime.utils.errors import LastwordError

    database = database_path(given)
    try:
        yield database
    except (KeyError, TypeError, ValueError) as error:
        raise LastwordError(
            f"Cannot read {database}: a row makes no sense ({error!r}). Either this command has a "
            "bug, or the file is damaged. In that case, use `lastword restore BACKUP`."
        ) from error


def _time_option(meaning: str) -> object:
    return typer.Option(parser=parse_time, metavar="WHEN", help=meaning)


Since = Annotated[
    float | None, _time_option("From this age (30m, 12h, 7d) or UTC time (2026-03-01).")
]
Until = Annotated[float | None, _time_option("Before this age or UTC time.")]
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
        typer.Option(parser=_parse_conversation, metavar="CHAT", help="Such as telegram:1001."),
    ] = None,
    outcome: Annotated[OutcomeFilter | None, typer.Option(help="How the turn ended.")] = None,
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
    from ..inspect.text_output import TURNS_HEADING, turn_line
    from ..runtime.store.reports.history import Filter, History
    from ..runtime.utils.secrets import scrub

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
    from ..inspect.timeline import as_text
    from ..runtime.store.reports.history import History

    as_json |= bool(context.parent and context.parent.params["as_json"])
    with _reading(database or context.obj) as path:
        detail = History(path).turn_detail(turn)
        text = json.dumps(detail.as_json(), indent=2) if as_json else as_text(detail)
    typer.echo(text)


@turns.command()
def export(
    context: typer.Context,
    turn: TurnId,
    run_commands: Annotated[
        bool, typer.Option("--run-commands", help="Let the test run the recorded commands again.")
    ] = False,
    scenario: Annotated[
        bool, typer.Option("--scenario", help="Print a scenario for `lastword eval` instead.")
    ] = False,
    database: Database = None,
) -> None:
    """Print a pytest file that replays a turn."""
    from ..evals.export import as_scenario
    from ..runtime.store.reports.history import History
    from ..testing.export import as_test

    with _reading(database or context.obj) as path:
        detail = History(path).turn_detail(turn)
        source = as_scenario(detail) if scenario else as_test(detail, run_commands=run_commands)
    # Python and TOML are UTF-8, whatever the terminal's encoding.
    typer.echo(source.encode(), nl=False)


@commands.command()
def search(
    text: Annotated[list[str], typer.Argument(metavar="TEXT", help="Words, or parts of words.")],
    limit: Limit = 20,
    as_json: JsonLines = False,
    database: Database = None,
) -> None:
    """Find turns, and messages that got no turn, by anything that was said or went wrong."""
    from ..inspect.text_output import TURNS_HEADING, found_json, found_lines
    from ..runtime.store.reports.history import Filter, History
    from ..runtime.store.reports.unassigned import newest_first, unassigned_inputs
    from ..runtime.utils.secrets import scrub

    wanted = Filter(search=scrub(" ".join(text)).strip())
    if not wanted.search:
        raise typer.BadParameter("give a word to look for", param_hint="TEXT")
    with _reading(database) as path:
        history = History(path)
        turns = history.turns(wanted, limit=limit)
        found = newest_first(turns, unassigned_inputs(path, wanted, limit=limit))[:limit]
        if not found:
            typer.echo("Nothing matches.", err=True)
        elif not as_json:
            typer.echo(TURNS_HEADING)
        for result in reversed(found):
            if as_json:
                typer.echo(json.dumps(found_json(result)))
            else:
                typer.echo(found_lines(result, wanted.search, history))


@commands.command()
def stats(
    since: Annotated[float | None, _time_option("From this age or UTC time. [default: 7d]")] = None,
    until: Until = None,
    as_json: AsJson = False,
    database: Database = None,
) -> None:
    """Show outcomes, latency, tokens and cost, by day, model, conversation and person."""
    from ..inspect.reports import spending_text, stats_text
    from ..runtime.store.reports import people
    from ..runtime.store.reports import stats as store

    if since is None:
        since = (time.time() if until is None else until) - UNITS["w"]
    with _reading(database) as path:
        figures = store.stats(path, since, until)
        spent = people.by_person(path, time.time())
    if as_json:
        by_person = {person: asdict(usage) for person, usage in spent.items()}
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
    from ..inspect.text_output import approval_text
    from ..runtime.store.reports import people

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
    from ..inspect.reports import audit_text
    from ..runtime.store.reports import audit as store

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
        async with serving(database_path(database), port) as link:
            typer.echo(f"Open {link}\nAnyone with this link can read the chats. Ctrl-C stops.")
            await asyncio.Event().wait()

    with suppress(KeyboardInterrupt):
        asyncio.run(serve())
