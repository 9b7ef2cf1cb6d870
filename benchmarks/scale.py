"""Checks that time and memory stay flat as conversations, history and turns grow.

Usage: `uv run python benchmarks/scale.py [PART...]`. The parts are `conversations`, `history`,
`soak` and `idle`. It exits with 1 if a target is missed.
"""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from contenders import CHATS, contenders
from history import generate

from lastword.runtime.maintenance import INDEX_EVERY_S

GROWTH = 1.1
SAMPLES = 100

SOAK_BOT = Path(__file__).with_name("soak_bot.py")
SOAK_CHATS = range(10_000, 12_000)
SOAK_TURNS = 2000  # in each of its two parts
POOL_CLOSED_S = 32  # aiohttp closes a pooled connection once it has been idle for 15 to 30 s
UNLOADED_WITHIN_S = 60
# What a turn and a new chat may add for good. One object kept for each turn is over the limit.
TURN_LIMITS = {"blocks": 0.5, "KB": 1}
CHAT_LIMITS = {"blocks": 40, "KB": 3}


async def turn_ms(bots, sizes):
    """Give each bot that many active conversations, and return each bot's median turn in ms.

    The timed conversations have histories of equal length.
    """
    for bot, size in zip(bots, sizes, strict=True):
        await bot.start()
        for first in reversed(range(0, size, 20)):
            await bot.ask(CHATS[first : first + 20])
        await bot.quiet()
    times = [[] for _ in bots]
    for number in range(SAMPLES):
        for bot, samples in zip(bots, times, strict=True):
            samples.append(await bot.ask([CHATS[number % 20]]) * 1000)
            await bot.quiet()
    return [*map(median, times)]


async def conversations():
    async with contenders("lastword 20", "lastword 200", "floor 20", "floor 200") as bots:
        few, many, floor_few, floor_many = await turn_ms(bots, (20, 200, 20, 200))
    print(f"A turn at 20 and 200 conversations: {few:.0f} and {many:.0f} ms, {many / few:.2f}")
    print(f"  the floor's: {floor_few:.0f} and {floor_many:.0f} ms, {floor_many / floor_few:.2f}")
    return many / few <= GROWTH


async def history():
    async with contenders("lastword empty", "lastword full") as bots:
        generate(bots[1].home.database, 100_000, 2000, time.time())
        empty, full = await turn_ms(bots, (20, 20))
    print(f"A turn at 0 and 100,000 stored: {empty:.0f} and {full:.0f} ms, {full / empty:.2f}")
    return full / empty <= GROWTH


class Census(NamedTuple):
    """What Lastword's own process holds, apart from Codex."""

    loaded: int  # conversations, and their sessions on Codex
    blocks: int  # of Python's allocator: about one for each live object
    heap_kb: float  # in use by large objects, SQLite and other native code
    descriptors: int


async def soak():
    """Check that turns leave nothing in Lastword's memory, and chats only their stored state."""
    regulars, newcomers = SOAK_CHATS[:100], SOAK_CHATS[100:][: SOAK_TURNS // 2]
    print("| After | Loaded | Blocks | Heap, MB | Descriptors | Resident, MB | Codex, MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    async with contenders("lastword") as (bot,):
        bot.configure(telegram={"allow_users": [*regulars, *newcomers]})
        await bot.start([sys.executable, SOAK_BOT, "run"])
        first = await soak_part(bot, "a warm-up", regulars, SOAK_TURNS // 2)
        second = await soak_part(bot, "the same chats", regulars, SOAK_TURNS)
        third = await soak_part(bot, "new chats", newcomers, SOAK_TURNS)
    print(f"\nModel requests a turn: {bot.model.count / bot.turns_taken:.4f}")
    verdicts = [
        stays_within("turn", TURN_LIMITS, first, second, SOAK_TURNS),
        stays_within("new chat", CHAT_LIMITS, second, third, len(newcomers)),
    ]
    loaded = max(census.loaded for census in (first, second, third))
    descriptors = third.descriptors - first.descriptors
    print(f"Idle conversations and sessions that stayed loaded: {loaded} (limit 0)")
    print(f"Further file descriptors: {descriptors} (limit 10, for pooled connections)")
    return all(verdicts) and not loaded and descriptors <= 10


async def soak_part(bot, name, chats, turns):
    """Run turns, 10 at a time, in each 50 of the chats in order. Then print and return a census."""
    for first in range(0, len(chats), 50):
        for step in range(turns * 5 // len(chats)):
            await bot.ask(chats[first + step % 5 * 10 :][:10])
            bot.telegram.calls.clear()
    deadline = time.monotonic() + UNLOADED_WITHIN_S
    await asyncio.sleep(POOL_CLOSED_S)  # An open connection holds about 80 blocks.
    while (census := await take_census(bot)).loaded and time.monotonic() < deadline:
        await asyncio.sleep(2)
    own_mb, *codex_mb = bot.memory_mb()
    print(
        f"| {bot.turns_taken:,} turns: {name} | {census.loaded} | {census.blocks:,} "
        f"| {census.heap_kb / 1024:.1f} | {census.descriptors} "
        f"| {own_mb:.0f} | {sum(codex_mb):.0f} |",
        flush=True,
    )
    return census


async def take_census(bot):
    process, file = bot.tree()[0], bot.home.path / "census.json"
    file.unlink(missing_ok=True)
    os.kill(int(process.name), signal.SIGUSR1)
    await bot.until(file.exists, "the census")
    counts, descriptors = json.loads(file.read_text()), len([*process.glob("fd/*")])
    return Census(**counts, descriptors=descriptors)


def stays_within(unit, limits, before, after, count):
    """Print the growth for each of `count` units, and return whether it is within the limits."""
    growth = {"blocks": after.blocks - before.blocks, "KB": after.heap_kb - before.heap_kb}
    parts = (f"{growth[name] / count:.2f} {name} (limit {limits[name]})" for name in limits)
    print(f"Each {unit} adds {' and '.join(parts)}")
    return all(growth[name] / count <= limits[name] for name in limits)


async def idle():
    """Measure CPU use in an idle minute. The floor shows how much of it is Codex's own."""
    async with contenders("lastword", "floor") as bots:
        for bot in bots:
            await bot.start()
            await bot.ask(CHATS[:1])
        await asyncio.sleep(INDEX_EVERY_S + 5)  # until the turn is in the search index
        before = [bot.cpu_s() for bot in bots]
        await asyncio.sleep(60)
        ours, floor = (round((b.cpu_s() - s) * 1000) for b, s in zip(bots, before, strict=True))
    print(f"CPU in an idle minute, Codex included: {ours} ms\n  the floor's: {floor} ms")
    return ours - floor <= 30  # three of the kernel's ticks


if __name__ == "__main__":
    parts = {part.__name__: part for part in (conversations, history, soak, idle)}
    held = [asyncio.run(parts[name]()) for name in sys.argv[1:] or parts]
    sys.exit(not all(held))
