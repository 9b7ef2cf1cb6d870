"""Runs the real model's benchmark on the scripted model, so that it needs no real one."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from lastword.evals.scenario import load
from lastword.testing import ScriptedModel, final, message, skip, tool

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
SCENARIOS = """
scenario = [
    { name = "stock", message = "How many locks?", expect.says = ["37"] },
    { name = "then-more", message = "And pumps?" },
    { name = "event", event = "All is well.", expect.silent = true },
]
"""


@pytest.mark.slow
async def test_each_turn_is_judged_and_only_a_follow_up_keeps_the_history(tmp_path):
    assert len(load([BENCHMARKS / "real_model.toml"])) > 20
    (scenarios := tmp_path / "scenarios.toml").write_text(SCENARIOS)
    async with ScriptedModel() as model:
        model.will(tool("stock", item="locks"), final("37."), message("None."), skip())
        options = f"--url={model.url}", f"--scenarios={scenarios}", f"--output={tmp_path / 'out'}"
        script = BENCHMARKS / "real_model.py"
        process = await asyncio.create_subprocess_exec(sys.executable, script, *options)
        assert await process.wait() == 1
    trials = json.loads((tmp_path / "out/results.json").read_text())["trials"]
    assert [[*trial["faults"]] for trial in trials] == [[], ["omitted_final"], []]
    assert ["37 in stock." in request.text for request in model.requests] == [0, 1, 1, 0]
    assert "ripe banana" in model.last.text
