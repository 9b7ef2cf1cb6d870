"""Decides which of the changes that were observed during a run are that run's own.

A command does not say which files it wrote. So a change belongs to a run if one of the run's steps
was under way when it was made. If a step of another run was under way too, the change belongs to
neither, unless only one of the steps is an edit that names the file.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from .scan import GIT_STATE
from .types import Change, Observation, Reason, TurnChanges


@dataclass(eq=False)
class Step:
    """A span of time, on the real clock, in which a run may have written files."""

    began: float
    ended: float | None = None
    edits: str = ""  # for an edit, the paths of its files, separated by commas


@dataclass(eq=False)
class Recording:
    """What is known about one run while it is under way."""

    conversation: str
    turn: int
    title: str
    continues: bool  # an earlier run of the same turn may have changed files
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    steps: list[Step] = field(default_factory=list)
    # The `steps` of each other run that was in the workspace at the same time.
    rivals: list[list[Step]] = field(default_factory=list)
    observations: list[Observation] = field(default_factory=list)
    problem: str | None = None  # why the checkpoint before the run, or the scan after it, failed

    def add_to(self, turn: TurnChanges) -> None:
        """Add the run's changes to those of its turn."""
        if self.steps:
            turn.problem = turn.problem or self.problem
        rivals = [step for steps in self.rivals for step in steps]
        for observation in self.observations:
            path, change = observation.path, observation.change
            own, other = _claim(self.steps, observation), _claim(rivals, observation)
            if path == GIT_STATE:
                turn.changed_git |= bool(own)
            elif own and (own >= other or change.is_of_a_folder):
                _add_change(turn, path, change, is_shared=own == other)
                if self._was_moved_in(observation) and path in turn.changes:
                    turn.left[path] = Reason.MOVED_IN
            elif path not in turn.changes and not change.is_of_a_folder and not _left_out(change):
                turn.left.setdefault(path, Reason.NOT_THE_TURNS)

    def _was_moved_in(self, observation: Observation) -> bool:
        """Return whether the file is older than the run, and so may be someone's only copy."""
        written_by = observation.written_by
        return written_by is not None and all(written_by < step.began for step in self.steps)


def _claim(steps: Iterable[Step], observation: Observation) -> int:
    """Return 0 if no step was under way, 2 if an edit of that file was, and otherwise 1."""
    claims = (
        2 if f"/{observation.path}, " in f"/{step.edits}, " else 1
        for step in steps
        if step.began <= observation.latest and observation.earliest <= (step.ended or float("inf"))
    )
    return max(claims, default=0)


def _add_change(turn: TurnChanges, path: str, change: Change, *, is_shared: bool) -> None:
    earlier_reason = turn.left.pop(path, None)
    is_shared |= earlier_reason is Reason.SHARED
    earlier = turn.changes.pop(path, None)
    if earlier and earlier.after == change.after:  # A kill made a scan find the same change again.
        change = earlier
    elif earlier:
        is_shared |= earlier.after != change.before
        change = Change(earlier.before, change.after)
    if reason := _left_out(change):
        turn.changes[path], turn.left[path] = change, reason
    elif change.before != change.after:
        turn.changes[path] = change
        if is_shared and not change.is_of_a_folder:
            turn.left[path] = Reason.SHARED
        elif earlier_reason is Reason.MOVED_IN and change.after:
            turn.left[path] = Reason.MOVED_IN


def _left_out(change: Change) -> Reason | None:
    """Return the reason why a version of this path has no copy, if one has none."""
    return next((Reason(side.content) for side in change if side and not side.mode), None)
