"""Measures the latency, throughput and failover time of remote workers.

Usage: `uv run --extra workers python benchmarks/workers.py [PART...]`. The parts are `latency`,
`scaling`, `moving` and `routing`. It needs Linux, and `temporal` on the PATH. It exits with 1 if a
target is missed.
"""

import asyncio
import os
import signal
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path
from statistics import median, quantiles
from subprocess import PIPE
from tempfile import TemporaryDirectory

from contenders import CHATS, PACE_S, Contender

from lastword.testing import Gate, Stage, final, shell, together
from lastword.testing.workers import PROJECT, TemporalServer, WorkerMachine, configure_workers

EXTRA_MS = 100
SPEED_UP = 3.5
MOVE_S = 15

SAMPLES = 50
RUNS, WAVES, WAIT_S = 2, 3, 8  # of each worker, when commands only wait
WINDOW_S = 10


@asynccontextmanager
async def temporal_server():
    """Run Temporal with a database on disk, as docs/guides/workers.md sets it up."""
    with TemporaryDirectory() as folder:
        temporal = TemporalServer(Path(folder, "temporal.db"))
        temporal.start()
        try:
            yield temporal, Path(folder)
        finally:
            temporal.kill()


@asynccontextmanager
async def fleet(size, runs=4):
    """Run a bot with `size` workers, each with a real Codex."""
    async with temporal_server() as (temporal, folder), Contender("bot", folder) as bot:
        bot.patience_s = 120
        bot.configure_codex(skills={"bundled": {"enabled": False}})  # as on a `WorkerMachine`
        configure_workers(bot, temporal)
        names = [f"w{number}" for number in range(size)]
        machines = [
            WorkerMachine(bot, folder / name, name, workers={"runs": runs}) for name in names
        ]
        await bot.start()
        for machine in machines:
            await machine.start()
        for machine in machines:
            await machine.ready()
        yield bot, machines


async def switch_to_project(bot, chats):
    people = [*map(bot.person, chats)]
    for person in people:
        person.post(f"/project {PROJECT}")
    for person in people:
        await person.receives("Now working in")
    return people


async def latency():
    """Compare a local and a remote chat of one bot, which alternate."""
    local, remote = CHATS[:2]
    times = {local: [], remote: []}
    async with fleet(1) as (bot, _):
        await switch_to_project(bot, [remote])
        for number in range(-3, SAMPLES):
            for chat in (local, remote) if number % 2 else (remote, local):
                took = await bot.ask([chat])
                times[chat] += [took * 1000] * (number >= 0)
                await asyncio.sleep(PACE_S / 2)
        assert {turn.worker for turn in bot.turns} == {None, "w0"}
    here, there = map(median, times.values())
    print(f"A warm turn, local and remote: {here:.0f} and {there:.0f} ms, {there - here:+.0f} ms")
    print(
        "  90th percentiles:",
        *(f"{quantiles(samples, n=10)[-1]:.0f}" for samples in times.values()),
    )
    return there - here <= EXTRA_MS


async def turns_a_minute(size):
    """Measure throughput with every message in a new chat, so that Temporal distributes them."""
    async with fleet(size, RUNS) as (bot, _):
        warming, chats = CHATS[-size * RUNS :], CHATS[: size * RUNS * WAVES]
        await switch_to_project(bot, [*warming, *chats])
        await bot.ask(warming)
        wait = shell(f"sleep {WAIT_S}", login=False, yield_time_ms=30_000)
        bot.model.respond = lambda request: final("Done.") if request.results else wait
        return len(chats) / await bot.ask(chats) * 60


async def scaling():
    one, four = await turns_a_minute(1), await turns_a_minute(4)
    print(f"Turns a minute, with 1 and 4 workers: {one:.1f} and {four:.1f}, {four / one:.2f}")
    return four / one >= SPEED_UP


async def moving():
    """Measure the time from killing or freezing a worker until the other worker answers."""
    times = {signal.SIGKILL: [], signal.SIGSTOP: []}
    async with fleet(2) as (bot, machines):
        [person] = await switch_to_project(bot, CHATS[:1])
        for how in [*times] * 3:
            bot.model.will(together(gate := Gate(), final("Too late.")))
            person.post("Hello")
            await gate.reached()
            name = await bot.until(lambda: (turn := bot.turns[-1]).outcome is None and turn.worker)
            [victim] = (machine for machine in machines if machine.name == name)
            victim.process.send_signal(how)
            began = time.perf_counter()
            await person.receives("has moved")
            times[how].append((await person.receives("Done.")).shown_at - began)
            await victim.kill()
            await victim.start()
            await victim.ready()
    for how, seconds in times.items():
        print(f"The answer after {how.name}:", *(f"{took:.1f} s" for took in seconds))
    return max(map(max, times.values())) <= MOVE_S


def cpu_s(process):
    stat = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, stat[11:13])) / os.sysconf("SC_CLK_TCK")


async def route(project):
    async with temporal_server() as (temporal, folder), Stage(folder / "bot") as stage:
        configure_workers(stage, temporal)
        instant, app = {"agent": {"name": "instant"}}, ("--app", "instant_bot:bot")
        stage.configure(telegram=None, **instant)
        stage.env |= {"PYTHONPATH": str(Path(__file__).parent), "CROWD_PROJECT": project}
        worker = WorkerMachine(stage, folder / "w", "w", workers={"runs": 32}, **instant)
        await worker.start(*app)
        with (folder / "log").open("w") as log:
            bot = await stage.spawn("run", *app, stdout=PIPE, stderr=log)
        await worker.ready()

        async def answers(seconds):
            count, end = 0, time.monotonic() + seconds
            while time.monotonic() < end:
                assert (line := await bot.stdout.readline()) == b"Done.\n", line
                count += 1
            return count

        await answers(WINDOW_S / 2)
        parts = {"bot": bot, "worker": worker.process, "Temporal": temporal.process}
        before = {name: cpu_s(process) for name, process in parts.items()}
        count = await answers(WINDOW_S)
        spent = (f"{n} {(cpu_s(e) - before[n]) / count * 1000:.1f}" for n, e in parts.items())
        print(f"Turns a second in {project}: {count / WINDOW_S:.0f}. CPU ms a turn:", *spent)


async def routing():
    await route("default")
    await route(PROJECT)
    return True


if __name__ == "__main__":
    parts = {part.__name__: part for part in (latency, scaling, moving, routing)}
    held = []
    for name in sys.argv[1:] or parts:
        held.append(asyncio.run(parts[name]()))
        print(f"  load average: {os.getloadavg()[0]:.1f}", flush=True)
    sys.exit(not all(held))
