"""Runs the public bot's benchmark with a small crowd."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[2] / "benchmarks" / "public.py"


@pytest.mark.slow
def test_a_small_crowd_is_answered_through_kills():
    options = ["--people=20", "--kills=2", "--no-idle", "--json"]
    run = subprocess.run([sys.executable, BENCHMARK, *options], capture_output=True, text=True)
    assert run.stdout, run.stderr
    report = json.loads(run.stdout)
    assert {name: cases for name, cases in report["broken"].items() if cases} == {}
    assert sum(report["kills"].values()) == 2
    assert report["answered"] + report["ended in a notice"] == 20
    phases = ("with kills", "steady", "all at once")
    assert [report[phase]["people"] for phase in phases] == [8, 8, 4]
