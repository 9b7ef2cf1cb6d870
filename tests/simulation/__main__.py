"""A long run of the simulation. It goes on after a failure, and reports each kind once."""

import argparse
import itertools
import sys
import time
from collections import Counter

from tests.simulation.host import Template
from tests.simulation.running import run_batch
from tests.simulation.shrinking import shrink


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--steps", type=int, default=200_000, help="take at least this many")
    parser.add_argument("--seed", type=int, default=1, help="the first. Each batch takes the next")
    parser.add_argument("--shrink", type=float, default=60, help="seconds for each failure")
    options = parser.parse_args()
    total, kinds, began = 0, Counter(), time.monotonic()
    with Template.in_memory() as template:
        for seed in itertools.count(options.seed):
            steps, failure = run_batch(template, seed)
            total += steps
            verdict = f"FAILED: {failure.error}" if failure else "passed"
            elapsed = time.monotonic() - began
            print(f"{total} steps, {elapsed:.0f} s: seed {seed} {verdict}", flush=True)
            if failure:
                kinds[failure.kind] += 1
                if kinds[failure.kind] == 1:
                    print(shrink(template, failure, options.shrink), flush=True)
            if total >= options.steps:
                break
    print(f"{total} steps, {kinds.total()} failures")
    return bool(kinds)


if __name__ == "__main__":
    sys.exit(main())
