"""Measures what checkpoints cost in a large git repository.

Usage: `uv run python benchmarks/checkpoints.py [FILES]`. It runs the real Codex on a model that
answers at once, and exits with 1 if a checkpoint takes a second or more when little has changed.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from lastword.runtime.workspace.checkpoints.recording import Recording, Step
from lastword.testing import Chat, final

FILES, PER_FOLDER, ROUNDS, TURNS = 100_000, 50, 3, 7


def fill(workspace, files):
    for number in range(files):
        file = workspace / f"src/{number // PER_FOLDER}/{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n" * 50)
    (workspace / ".gitignore").write_text("*.log\n")
    # This commits the files without writing their objects, which no checkpoint reads.
    commit = """git init -q
        git ls-files -o | git update-index --add --info-only --stdin
        tree=$(git write-tree --missing-ok)
        commit=$(git -c user.name=Ann -c user.email=ann@example.com commit-tree -m Start $tree)
        git update-ref HEAD $commit
        sleep 1 && git update-index --refresh --force-write-index"""
    subprocess.run(["sh", "-ec", commit], cwd=workspace, check=True)


async def seconds(work):
    """Return the time that passes, and this process's CPU time, which load affects less."""
    began, used = time.perf_counter(), time.process_time()
    await work
    return time.perf_counter() - began, time.process_time() - used


def report(name, samples):
    elapsed, cpu = map(median, zip(*samples, strict=True))
    print(
        f"{name:32} {elapsed:7.3f} s, CPU {cpu:6.3f} s, load {os.getloadavg()[0]:.1f}", flush=True
    )
    return elapsed


async def measure_checkpoints(chat):
    """Time the checkpoints alone, with no turn, and return the slowest kind of later scan."""
    checkpoints, workspace = chat.app.engine._checkpoints, chat.workspace
    edited = workspace / "src/0/0.py"

    async def scans(name, change):
        samples = []
        for number in range(ROUNDS):
            change(number)
            samples.append(await seconds(checkpoints.scan(workspace)))
        return report(name, samples)

    report("the first checkpoint", [await seconds(checkpoints.scan(workspace))])
    slowest = max(
        await scans("nothing changed", lambda number: None),
        await scans("one file changed", lambda number: edited.write_text(str(number))),
        await scans("one new file", lambda number: (workspace / f"new{number}").touch()),
    )
    recording = Recording("benchmark", 1, "", continues=False)
    async with checkpoints.record(workspace, recording):
        recording.steps.append(Step(time.time()))
        edited.write_text("changed")
    undo = checkpoints.restore(workspace, "benchmark", "1", redo=False)
    report("an undo of one file", [await seconds(undo)])
    return slowest


async def warm_turn(chat):
    chat.model.will(final("Done."))
    elapsed = await seconds(chat.send("Hello"))
    await chat.settle()
    return elapsed


async def main(files):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        async with Chat(Path(one)) as large, Chat(Path(other)) as empty:
            fill(large.workspace, files)
            await large.start()
            slowest = await measure_checkpoints(large)
            turns = [(await warm_turn(empty), await warm_turn(large)) for _ in range(TURNS + 1)]
            for name, samples in zip(
                ("no", f"{files:,}"), zip(*turns[1:], strict=True), strict=True
            ):
                report(f"a warm turn with {name} files", samples)
    return int(slowest >= 1)


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else FILES)))
