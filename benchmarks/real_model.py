"""Runs a shop's conversations through a real `lastword run`, the real Codex and a local model.

Usage: `python benchmarks/real_model.py --url http://127.0.0.1:8080/v1`. The server must speak the
Responses API. It exits with 1 if fewer than 80% of the scenarios are right at first try.

The scenarios and checks are those of `lastword eval`. Here, one bot process with real tools serves
all scenarios, and a scenario whose name starts with `then-` continues the conversation before it.
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
import time
from asyncio.subprocess import Process
from pathlib import Path

from lastword.evals import results
from lastword.evals.runner import results_folder
from lastword.evals.scenario import Scenario, load
from lastword.evals.trial import assess
from lastword.runtime.store.timeline import TurnEventKind
from lastword.testing import Stage, report

HERE = Path(__file__).parent
TARGET = 0.8
MAX_REQUESTS = 8  # No scenario needs more than four, so the model is then caught in a loop.
START_S = 180  # The bot starts slowly beside a model that takes the CPU.
PATIENCE_S = 3600  # A CPU may need minutes to read the first request.


def configure(stage: Stage, options: argparse.Namespace) -> None:
    """Use default settings, except that the time limits allow for a slow server."""
    agent = {
        "profile": options.profile,
        "delivery": options.delivery,
        "stall_timeout_s": PATIENCE_S,
    }
    stage.configure(agent=agent, codex=None, voice=None)
    provider = {
        "name": "local",
        "base_url": options.url,
        "stream_idle_timeout_ms": PATIENCE_S * 1000,
    }
    stage.configure_codex(
        model=options.model,
        model_provider="local",
        model_context_window=16384,
        model_providers={"local": provider},
    )
    shutil.copy(HERE / "real_model_shop.py", stage.folder)
    stage.patience_s = START_S


async def run_scenario(stage: Stage, bot: Process, scenario: Scenario) -> results.Trial:
    person = stage.telegram.person()
    for name, text in scenario.files.items():
        (stage.workspace / name).write_text(text, "utf-8")
    if not scenario.name.startswith("then-"):
        shown = len(person.texts)
        person.post("/new")
        await stage.until(lambda: person.texts[shown:], "a new conversation")
    earlier, jobs = len(stage.turns), count_rows(stage, "jobs")
    started = time.monotonic()
    if scenario.event:
        await (await stage.spawn("notify", "--source", "shop", scenario.event)).wait()
    else:
        person.post(scenario.message or "")
    requests, problem = f"turn_events WHERE kind = '{TurnEventKind.REQUEST}'", None
    earlier_requests = count_rows(stage, requests)
    async with asyncio.timeout(PATIENCE_S):
        while count_rows(stage, "turns WHERE ended_at IS NOT NULL") == earlier:
            if bot.returncode is not None:
                raise RuntimeError("The bot has exited.")
            if not problem and count_rows(stage, requests) - earlier_requests > MAX_REQUESTS:
                problem = f"The turn did not end in {MAX_REQUESTS} requests."
                person.post("/stop")
            await asyncio.sleep(0.5)  # Faster polling would take the CPU from the model.
    seconds, scheduled = time.monotonic() - started, count_rows(stage, "jobs") > jobs
    return assess(scenario, stage.turns[earlier:], seconds, scheduled=scheduled, problem=problem)


def count_rows(stage: Stage, rows: str) -> int:
    return stage.rows(f"SELECT count(*) AS number FROM {rows}")[0].number


async def measure(options: argparse.Namespace) -> results.Run:
    scenarios = [
        scenario
        for scenario in load([options.scenarios])
        if (scenario.profile or "assistant") == options.profile
    ]
    output = results_folder(options.output)
    run = results.Run(agent="codex", profile=options.profile, planned=len(scenarios))
    with tempfile.TemporaryDirectory(prefix="lastword-", ignore_cleanup_errors=True) as folder:
        async with Stage(Path(folder)) as stage:
            configure(stage, options)
            bot = await stage.spawn("run", "--app", "real_model_shop:bot")
            for scenario in scenarios:
                trial = await run_scenario(stage, bot, scenario)
                trial.timeline = output / f"{scenario.name}.txt"
                trial.timeline.write_text(report.timelines(stage, last=1), "utf-8")
                run.trials.append(trial)
                (output / results.FILE_NAME).write_text(run.model_dump_json(indent=2), "utf-8")
                print(f"{scenario.name}: {trial.verdict}: {trial.answer!r}", flush=True)
    return run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", required=True, help="the model server's base URL")
    parser.add_argument("--model", default="smollm3")
    parser.add_argument("--profile", choices=["assistant", "coding"], default="assistant")
    parser.add_argument(
        "--delivery", choices=["message_tool_only", "automatic"], default="message_tool_only"
    )
    parser.add_argument("--scenarios", type=Path, default=HERE / "real_model.toml")
    parser.add_argument("--output", type=Path, help="a new folder for the results and timelines")
    run = asyncio.run(measure(parser.parse_args()))
    print(f"\n{results.report(run)}")
    return int(run.totals["right"] < TARGET * run.planned)


if __name__ == "__main__":
    sys.exit(main())
