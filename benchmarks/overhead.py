"""Breaks down the time that Lastword adds to a warm turn, compared with the floor.

Usage: `uv run python benchmarks/overhead.py [STARTS]`. It runs Lastword beside copies of itself
that each have one guarantee turned off.
"""

import asyncio
import sys
import time
from collections import defaultdict
from statistics import median

from contenders import CHATS, contenders, round_robin

STARTS = 6
WITHOUT = {
    "the release hook": "release_hook.ReleaseHook.trusted_hashes = lambda *_: {}",
    "the sandbox": "os.environ['LASTWORD_AGENT__SANDBOX'] = 'off'",
    "fsync": "lastword.runtime.store.connection.DURABILITY = 'PRAGMA synchronous = OFF'",
}


def lastword(*changes):
    """Return a command that runs the bot after executing these Python statements."""
    imports = "import os, lastword.cli, lastword.runtime.store.connection\n"
    imports += "from lastword.runtime.agents.codex import release_hook"
    return [sys.executable, "-c", "\n".join([imports, *changes, "lastword.cli.main()"]), "run"]


COMMANDS = {
    "floor": None,
    "Lastword": lastword(),
    **{f"without {name}": lastword(change) for name, change in WITHOUT.items()},
    "without all three": lastword(*WITHOUT.values()),
}


async def main(starts):
    samples = defaultdict(list)
    async with contenders(*COMMANDS) as bots:
        for start in range(starts):
            chat = [CHATS[start]]
            for bot in bots:
                await bot.start(COMMANDS[bot.name])
                await bot.ask(chat)
                await bot.quiet()
            async for bot in round_robin(bots, 15):
                posted = time.perf_counter()
                whole = await bot.ask(chat)
                there = bot.requested_at - posted
                samples[bot.name].append((there, whole - there, whole))
            for bot in bots:
                await bot.stop()

    print("| Median, ms | To the model | Back to the chat | Whole | Ratio |\n|---|--:|--:|--:|--:|")
    floor = median(whole for _, _, whole in samples["floor"]) * 1000
    for name in COMMANDS:
        there, back, whole = (median(column) * 1000 for column in zip(*samples[name], strict=True))
        print(f"| {name} | {there:.1f} | {back:.1f} | {whole:.1f} | {whole / floor:.2f} |")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else STARTS))
