"""Chooses the scenarios of a run, runs them one after another, and saves the results."""

import tempfile
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from ..formatting import duration
from ..runtime.utils.errors import LastwordError
from .results import FILE_NAME, Run
from .scenario import Scenario
from .subject import Subject
from .trial import run_trial


def select(scenarios: Sequence[Scenario], profile: str, patterns: Sequence[str]) -> list[Scenario]:
    """Return the scenarios for this profile whose names match a pattern, if any are given."""
    usable = [scenario for scenario in scenarios if scenario.profile in (None, profile)]
    if not usable:
        raise LastwordError(f"No scenario is for the {profile} profile. Give --profile.")
    for pattern in patterns:
        if not any(fnmatchcase(scenario.name, pattern) for scenario in usable):
            raise LastwordError(f"No scenario for the {profile} profile matches {pattern}.")
    return [s for s in usable if any(fnmatchcase(s.name, pattern) for pattern in patterns or ["*"])]


def results_folder(given: Path | None) -> Path:
    """Return an empty folder for a run's results, so that no earlier run is overwritten."""
    if not given:
        return Path(tempfile.mkdtemp(prefix="lastword-eval-"))
    try:
        given.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(given.iterdir()):
            raise LastwordError(f"{given} is not empty. Give --output a new folder.")
    except OSError as error:
        raise LastwordError(f"Cannot use {given}: {error.strerror}.") from None
    return given.resolve()


async def run_all(
    subject: Subject,
    scenarios: Sequence[Scenario],
    *,
    repeat: int,
    timeout_s: float,
    folder: Path,
    say: Callable[[str], object],
) -> Run:
    """Run each scenario `repeat` times. The results are saved after each, in case of Ctrl-C."""
    agent = subject.settings.agent
    run = Run(agent=agent.name, profile=agent.profile, planned=len(scenarios) * repeat)
    for number in range(1, repeat + 1):
        for scenario in scenarios:
            trial, timeline = await run_trial(subject, scenario, timeout_s)
            trial.timeline = folder / f"{scenario.name}.{number}.txt"
            trial.timeline.write_text(timeline, "utf-8")
            run.trials.append(trial)
            (folder / FILE_NAME).write_text(run.model_dump_json(indent=2), "utf-8")
            position = f"[{len(run.trials)}/{run.planned}]"
            say(f"{position} {scenario.name}: {trial.verdict} ({duration(trial.seconds)})")
    return run
