"""`lastword eval`, which measures how well the user's model keeps the delivery contract."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from .options import AppOption, load_bot

commands = typer.Typer()


@commands.command("eval")
def evaluate(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Scenario files. Default: the built-in set."),
    ] = None,
    app: AppOption = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the agent's own.")
    ] = None,
    profile: Annotated[
        Literal["coding", "assistant"] | None, typer.Option(help="Default: agent.profile.")
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run these, such as 'slow-*'.")
    ] = None,
    repeat: Annotated[int, typer.Option(min=1, max=100, help="Runs of each scenario.")] = 1,
    call: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Really call this tool or instructions function."),
    ] = None,
    threshold: Annotated[
        int, typer.Option(min=0, max=100, help="Exit with 1 if a lower percentage is right.")
    ] = 0,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds for each scenario.")] = 600,
    output: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Default: a new temporary folder.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    list_only: Annotated[bool, typer.Option("--list", help="List what would run.")] = False,
    compare: Annotated[
        tuple[Path, Path] | None, typer.Option(metavar="OLD NEW", help="Compare two saved runs.")
    ] = None,
) -> None:
    """Measure how well your model keeps the contract. Spends tokens."""
    import asyncio

    from .. import logs
    from ..evals import results, runner, scenario
    from ..evals.subject import Subject
    from ..formatting import count

    if compare:
        typer.echo(results.comparison(*map(results.Run.read, compare)))
        return
    bot, say = load_bot(app), partial(typer.echo, err=True)
    settings = bot.read_settings()
    if profile:
        agent = settings.agent.model_copy(update={"profile": profile})
        settings = settings.model_copy(update={"agent": agent})
    loaded = scenario.load(files or [scenario.BUILT_IN])
    chosen = runner.select(loaded, settings.agent.profile, only or ())
    real = frozenset(call or ())
    subject = Subject(settings, bot.extensions, bot.home, dict(os.environ), model, real)
    subject.check(chosen)
    say(
        f"{count(len(chosen), 'scenario')} in the {settings.agent.profile} profile will spend "
        f"{count(len(chosen) * repeat, 'turn')} of {model or 'the default model'} "
        f"on {settings.agent.name}."
    )
    if list_only:
        typer.echo("\n".join(each.name for each in chosen))
        return
    if subject.real:
        say(f"These will really run: {', '.join(sorted(subject.real))}.")
    folder = runner.results_folder(output)
    say(f"The results go to {folder}.")
    with logs.masked():
        run = asyncio.run(
            runner.run_all(
                subject, chosen, repeat=repeat, timeout_s=timeout, folder=folder, say=say
            )
        )
    typer.echo(run.model_dump_json(indent=2) if as_json else f"\n{results.report(run)}")
    if run.totals["right"] * 100 < threshold * run.planned:
        say(f"Fewer than {threshold}% were right at first try.")
        raise typer.Exit(1)
