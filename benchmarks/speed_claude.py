"""Compares a warm turn on Claude Code with the floor, a minimal baseline bot.

Usage: `uv run --extra claude python benchmarks/speed_claude.py [ROUNDS]`. It needs Linux. The bots
alternate within one run, and a second copy of the floor shows the noise. It exits with 1 if a
target is missed.
"""

import asyncio
import os
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

from contenders import CHATS, contenders, round_robin

NAMES = ("floor", "floor again", "lastword")
FLOOR = Path(__file__).with_name("floor_claude.py")
TARGET = 1.15


async def main(rounds):
    samples = defaultdict(list)
    async with contenders(*NAMES) as bots:
        ours = bots[-1]
        for bot in bots:
            bot.use_claude()
            bot.env["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC"] = "1"
            url = f"{bot.telegram.url}/bot{bot.telegram.token}"
            await bot.start(None if bot is ours else [sys.executable, FLOOR, url, bot.workspace])
        async for bot in round_robin(bots, 3):
            await bot.ask(CHATS[:1])
        async for bot in round_robin(bots, rounds):
            samples[bot.name].append(await bot.ask(CHATS[:1]) * 1000)
    low, again, high = (median(samples[name]) for name in NAMES)
    requests = ours.model.count / ours.turns_taken
    print(f"Message to final, warm: floor {low:.1f} ms, Lastword {high:.1f} ms")
    print(f"Ratio {high / low:.2f} (target {TARGET}), noise {again / low:.2f}")
    print(f"Model requests a turn: {requests:.3f} (target 1)")
    print(f"Load: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    return high / low > TARGET or requests > 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 60)))
