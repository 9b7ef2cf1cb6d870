"""Replays the steps of a failed simulation, and removes those that the failure does not need.

Hypothesis can shrink too, but it simplifies each value, which takes thousands of replays.
"""

import re
import time
from dataclasses import dataclass

from tests.simulation.machine import SAME, SEATS, Simulation

_DETAILS = re.compile(r"\(from .*?\)|\d+|/\S+/\S+|: ['\"].*|\b(ann|bob|cat|gus|eve|team)\S*", re.S)


@dataclass(frozen=True)
class Failure:
    steps: list[str]  # each is a call such as "state.wait(seconds=8)"
    error: Exception
    story: list[str]

    @classmethod
    def reported_in(cls, error, story):
        """Read the steps from the report that Hypothesis has added to the error."""
        steps, seat = [], repr(SEATS[0])
        for line in "\n".join(getattr(error, "__notes__", ())).splitlines():
            if line.startswith("state.") and line != "state.teardown()":
                seat = found[1] if (found := re.search(r"seat=(\(.*?\))", line)) else seat
                steps.append(line.replace(repr(SAME), seat))
        return cls(steps, error, story)

    @property
    def kind(self):
        """The message without names and numbers."""
        return _DETAILS.sub("", str(self.error))[:200]

    def __str__(self):
        return "\n".join([repr(self.error), "", *self.steps, "", *self.story])


def replay(template, steps):
    """Take these steps, let every timeout pass, and return the failure, if there is one."""
    state, taken = Simulation(template), []
    try:
        for step in steps:
            taken.append(step)
            exec(step, {"state": state})
        state.world.finish()
    except Exception as error:
        return Failure(taken, error, state.world.ledger.story if state.world else [])
    finally:
        if state.world:
            state.world.close()
    return None


def shrink(template, failure, seconds):
    """Remove ever shorter stretches of steps. The first step, which starts the bot, stays."""
    deadline, size = time.monotonic() + seconds, len(failure.steps) // 2
    while size:
        before = end = len(failure.steps)
        while end > 1 and time.monotonic() < deadline:
            start = max(1, end - size)
            shorter = replay(template, failure.steps[:start] + failure.steps[end:])
            if shorter and shorter.kind == failure.kind:
                failure = shorter
            end = min(start, len(failure.steps))
        if size > 1 or len(failure.steps) == before:
            size //= 2
    return failure
