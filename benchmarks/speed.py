"""Compares Lastword's speed and memory with the floor, a minimal baseline bot.

Usage: `uv run python benchmarks/speed.py`. It needs Linux. The bots alternate within one run, and a
second copy of the floor shows the noise. It exits with 1 if a target is missed.
"""

import asyncio
import subprocess
import sys
import time
from collections import defaultdict
from statistics import median

from contenders import CHATS, LASTWORD, contenders, round_robin

NAMES = ("floor", "floor again", "lastword")
STARTS = 6  # each contender is started this often, and goes through all the measures

MEASURES = {  # unit and target
    "Message to final, warm": ("ms", 1.15),
    "20 chats at once, warm": ("ms", 1.1),
    "20 new chats at once": ("ms", 1.2),
    "Memory after 16 turns": ("MB", 2.05),
    "Start to first poll": ("ms", 3),
    "Start to first poll, on a new home": ("ms", 3),
    "A new chat's first message": ("ms", 1.15),
}


async def measure_one_start(bots, chats, samples):
    async def record(measure, action, times=1):
        async for contender in round_robin(bots, times):
            samples[measure][contender.name].append(await action(contender) * 1000)

    await record("Start to first poll", lambda bot: bot.start())
    await record("A new chat's first message", lambda bot: bot.ask(chats[:1]))
    await record("Message to final, warm", lambda bot: bot.ask(chats[:1]), 15)
    for contender in bots:
        samples["Memory after 16 turns"][contender.name].append(sum(contender.memory_mb()))
    await record("20 new chats at once", lambda bot: bot.ask(chats[1:21]))
    await record("20 chats at once, warm", lambda bot: bot.ask(chats[1:21]), 2)
    for contender in bots:
        await contender.stop()


async def first_start(samples):
    async with contenders(*NAMES) as bots:
        async for contender in round_robin(bots, 1):
            took = await contender.start() * 1000
            samples["Start to first poll, on a new home"][contender.name].append(took)


def calls(contender):
    """Count the bot's API calls since its last start, except polling and start-up calls."""
    send_once = ("getUpdates", "getMe", "setMyCommands")
    return sum(call.method not in send_once for call in contender.telegram.calls)


def help_ms():
    began = time.perf_counter()
    subprocess.run([LASTWORD, "--help"], check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - began) * 1000


async def main(starts):
    samples, helps = defaultdict(lambda: defaultdict(list)), []
    async with contenders(*NAMES) as bots:
        floor, _, ours = bots
        for contender in bots:  # the first start makes databases and unpacks skills
            await contender.start()
            await contender.ask(CHATS[-1:])
            await contender.quiet()
            await contender.stop()
        for number in range(starts):
            before = ours.turns_taken
            await measure_one_start(bots, CHATS[number * 21 :], samples)
            await first_start(samples)
            helps += [help_ms() for _ in range(3)]

    missed = False
    print("| Median | Floor | Lastword | Ratio | Noise | Target |\n|---|--:|--:|--:|--:|--:|")
    for measure, (unit, target) in MEASURES.items():
        low, again, high = (median(samples[measure][name]) for name in NAMES)
        missed |= high / low > target
        print(
            f"| {measure} | {low:.0f} {unit} | {high:.0f} {unit} | {high / low:.2f} "
            f"| {again / low:.2f} | {target} |"
        )
    share = median(helps) / median(samples["Start to first poll"][ours.name])
    requests, api = ours.model.count / ours.turns_taken, calls(ours) / (ours.turns_taken - before)
    print(f"\n`lastword --help`: {median(helps):.0f} ms, {share:.2f} of a start (target 0.25)")
    print(f"Model requests a turn, over {ours.turns_taken} turns: {requests:.3f} (target 1)")
    print(f"  the floor's: {floor.model.count / floor.turns_taken:.3f}")
    print(f"Bot API calls a turn: {api:.2f} (target 2)")
    return missed or share > 0.25 or requests > 1 or api > 2


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else STARTS)))
