"""Runs seeded simulations until they have taken a number of steps."""

import gc
from contextlib import contextmanager

import hypothesis
from hypothesis import HealthCheck, Phase
from hypothesis.stateful import run_state_machine_as_test

from tests.simulation.machine import Simulation
from tests.simulation.shrinking import Failure

_SETTINGS = hypothesis.settings(
    max_examples=10,  # after ten, Hypothesis spends most of its time on near copies of them
    stateful_step_count=120,
    phases=[Phase.generate],
    database=None,
    deadline=None,
    derandomize=False,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
)


def run_batch(template, seed):
    """Run up to ten simulations. Return the number of their steps, and the failure, if any."""
    steps, stories = [], []

    @hypothesis.seed(seed)
    class Counted(Simulation):
        def __init__(self):
            super().__init__(template)

        def teardown(self):
            if not (stories and self.has_failed):  # Hypothesis runs a failure a second time
                steps.append(self.steps)
            try:
                super().teardown()
            finally:
                if self.has_failed:
                    stories.append(self.world.ledger.story)

    try:
        with _rare_garbage_collection():
            run_state_machine_as_test(Counted, settings=_SETTINGS)
    except Exception as error:
        if not stories:
            raise
        return sum(steps), Failure.reported_in(error, stories[-1])
    return sum(steps), None


@contextmanager
def _rare_garbage_collection():
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
