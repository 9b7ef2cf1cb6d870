"""Checks that time and memory stay flat as conversations, history and turns grow.

Usage: `uv run python benchmarks/scale.py [PART...]`. The parts are `conversations`, `history`,
`soak`, `regulars` and `idle`. It exits with 1 if a target is missed.
"""

import asyncio
import sys
import time
from statistics import median

from contenders import CHATS, contenders
from history import generate

from lastword.runtime.maintenance import INDEX_EVERY_S

GROWTH = 1.1
SAMPLES = 100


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


async def soak():
    """Run 10,000 turns, 10 at a time. After 10 turns, each chat is replaced by a new one."""
    return await stays_level(lambda step: CHATS[step : step + 10])


async def regulars():
    """Run 10,000 turns, 10 at a time, all in the same 100 chats."""
    return await stays_level(lambda step: CHATS[step % 10 * 10 :][:10])


async def stays_level(chats_at):
    """Return whether memory and file descriptors stop growing by halfway through the turns."""
    print("| Turns | Lastword, MB | Codex, MB | File descriptors |\n|--:|--:|--:|--:|")
    levels = []
    async with contenders("lastword") as (bot,):
        await bot.start()
        for step in range(1000):
            await bot.ask(chats_at(step))
            bot.telegram.calls.clear()
            if step % 100 == 99:
                await bot.quiet()
                (lastword, *codex), files = bot.memory_mb(), bot.descriptors()
                levels.append((lastword, sum(codex), files))
                print(
                    f"| {bot.turns_taken:,} | {lastword:.0f} | {sum(codex):.0f} | {files} |",
                    flush=True,
                )
    print(f"Model requests a turn: {bot.model.count / bot.turns_taken:.4f}")
    halfway, end = levels[4], levels[-1]
    return all(last <= middle * GROWTH for middle, last in zip(halfway, end, strict=True))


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
    parts = {part.__name__: part for part in (conversations, history, soak, regulars, idle)}
    held = [asyncio.run(parts[name]()) for name in sys.argv[1:] or parts]
    sys.exit(not all(held))
