"""Holds the results of a run, and formats them as a report or as a comparison of two runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationError, computed_field

from ..formatting import count, one_line, share
from ..runtime.utils.errors import LastwordError
from .checks import Fault

FILE_NAME = "results.json"

_LABELS = {
    Fault.REMINDER: "Needed a reminder",
    Fault.OMITTED_FINAL: "Omitted final",
    Fault.PROMISE: "Ended on a promise",
    Fault.NO_PROGRESS: "No progress before slow work",
    Fault.NO_ANSWER: "No answer",
    Fault.WRONG_ANSWER: "Wrong answer",
    Fault.WRONG_ACTION: "Wrong or missing action",
    Fault.NEEDLESS_REPLY: "Needless reply",
    Fault.MARKUP: "Showed internal markup",
    Fault.ERROR: "Failed or was cut off",
}
_COSTS = {"requests": "Requests", "input_tokens": "Input tokens", "output_tokens": "Output tokens"}


class Trial(BaseModel):
    """The result of one run of one scenario. It was right at first try if it has no faults."""

    scenario: str
    faults: dict[Fault, str]
    answer: str
    model: str | None
    requests: int
    input_tokens: int
    output_tokens: int
    seconds: float
    timeline: Path | None = None

    @property
    def verdict(self) -> str:
        return ", ".join(_LABELS[fault].lower() for fault in self.faults) or "ok"


class Run(BaseModel):
    """The trials of one `lastword eval`. An interrupted run has fewer than it planned."""

    agent: str
    profile: str
    planned: int
    trials: list[Trial] = Field(default_factory=list)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def totals(self) -> dict[str, int]:
        return _totals(self.trials)

    @property
    def title(self) -> str:
        models = ", ".join(sorted({trial.model for trial in self.trials if trial.model}))
        return one_line(f"{models or 'An unknown model'} on {self.agent}, {self.profile} profile")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a run from its folder or its JSON file."""
        path = path / FILE_NAME if path.is_dir() else path
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise LastwordError(f"Cannot read {path}: {error.strerror}.") from None
        except ValidationError:
            raise LastwordError(f"{path} does not hold the results of `lastword eval`.") from None


def report(run: Run) -> str:
    """Return each failure with the path of its timeline, and then the counts."""
    lines = []
    for trial in (trial for trial in run.trials if trial.faults):
        lines.append(f"{trial.scenario}: {trial.verdict}")
        lines += [f"  {one_line(evidence)}" for evidence in trial.faults.values()]
        lines += [f"  Answer: {one_line(trial.answer)}"] if trial.answer else []
        lines += [f"  Timeline: {trial.timeline}", ""]
    return "\n".join([*lines, run.title, *_table(run.trials)])


def comparison(old: Run, new: Run) -> str:
    """Return two runs' counts side by side, over the scenarios that both ran."""
    old_names, new_names = ({trial.scenario for trial in run.trials} for run in (old, new))
    if not (shared := old_names & new_names):
        raise LastwordError("The two runs have no scenario in common.")
    sides = [[trial for trial in run.trials if trial.scenario in shared] for run in (old, new)]
    lines = [f"Old: {old.title}", f"New: {new.title}", "", _row("", ["Old", "New"])]
    lines += _table(*sides)
    if left_out := old_names ^ new_names:
        lines.append(f"Left out: {count(len(left_out), 'scenario')} that only one run has.")
    for name in sorted(shared):
        totals = [_totals([trial for trial in side if trial.scenario == name]) for side in sides]
        before, after = (each["right"] / each["trials"] for each in totals)
        if before != after:
            scores = " -> ".join(f"{each['right']}/{each['trials']}" for each in totals)
            lines.append(f"{'Better' if after > before else 'Worse'}: {one_line(name)} {scores}")
    return "\n".join(lines)


def _totals(trials: Sequence[Trial]) -> dict[str, int]:
    return {
        "trials": len(trials),
        "right": sum(not trial.faults for trial in trials),
        **{fault.value: sum(fault in trial.faults for trial in trials) for fault in Fault},
        **{cost: sum(getattr(trial, cost) for trial in trials) for cost in _COSTS},
    }


def _table(*columns: Sequence[Trial]) -> list[str]:
    totals = [_totals(trials) for trials in columns]

    def rate(key: str) -> list[str]:
        return [f"{t[key]}/{t['trials']} {share(t[key], t['trials']):>4}" for t in totals]

    return [
        _row("Right at first try", rate("right")),
        *(_row(label, rate(fault)) for fault, label in _LABELS.items()),
        *(_row(label, [f"{each[cost]:,}" for each in totals]) for cost, label in _COSTS.items()),
    ]


def _row(label: str, cells: Sequence[str]) -> str:
    return f"{label:<30}" + "".join(f"{cell:>15}" for cell in cells)
