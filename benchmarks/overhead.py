"""Where a warm turn's time over the floor goes: `uv run python benchmarks/overhead.py [LIVES]`.

Runs Lastword beside copies of itself that each lack a guarantee.
"""

import asyncio
import sys
import time
from collections import defaultdict
from statistics import median

from contenders import CHATS, contenders, taking_turns

LIVES = 6
WITHOUT = {
    "the release hook": "release_hook.ReleaseHook.trusted_hashes = lambda *_: {}",
    "the sandbox": "os.environ['LASTWORD_AGENT__SANDBOX'] = 'off'",
    "fsync": "lastword.runtime.store.connection.DURABILITY = 'PRAGMA synchronous = OFF'",
}


def lastword(*changes):
    imports = "import os, lastword.cli, lastword.runtime.store.connection\n"
    imports += "from lastword.runtime.agents.codex import release_hook"
    return [sys.executable, "-c", "\n".join([imports, *changes, "lastword.cli.main()"]), "run"]


COMMANDS = {
    "floor": None,
    "Lastword": lastword(),
    **{f"without {name}": lastword(change) for name, change in WITHOUT.items()},
    "without all three": lastword(*WITHOUT.values()),
}


async def main(lives):
    samples = defaultdict(list)
    async with contenders(*COMMANDS) as bots:
        for life in range(lives):
            chat = [CHATS[life]]
            for bot in bots:
                await bot.start(COMMANDS[bot.name])
                await bot.ask(chat)
                await bot.quiet()
            async for bot in taking_turns(bots, 15):
                posted = time.perf_counter()
                whole = await bot.ask(chat)
                there = bot.requested_at - posted
                samples[bot.name].append((there, whole - there, whole))
            for bot in bots:
                await bot.stop()

    print("| Median, ms | To the model | Back to the chat | Whole | Ratio |\n|---|--:|--:|--:|--:|")
    floor = median(whole for _, _, whole in samples["floor"]) * 1000
    for name in COMMANDS:
        there, back, whole = (median(each) * 1000 for each in zip(*samples[name], strict=True))
        print(f"| {name} | {there:.1f} | {back:.1f} | {whole:.1f} | {whole / floor:.2f} |")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else LIVES))
