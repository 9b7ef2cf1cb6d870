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
    "A new chat's first message": ("ms", 1.0),
    "The first message after a start": ("ms", 1.5),
    "The first message after a start, on a new home": ("ms", 1.5),
    "20 chats at once, warm": ("ms", 1.0),
    "20 new chats at once": ("ms", 1.2),
    "Memory after 16 turns": ("MB", 2.1),
    "Start to first poll": ("ms", 2.5),
    "Start to first poll, on a new home": ("ms", 2.5),
    "Start to first answer": ("ms", None),  # The message is waiting as the bot starts.
}
NEW_CHATS = 23  # how many each round needs


def recorder(bots, samples):
    """Return a function that measures an action on each bot in turn."""

    async def record(measure, action, times=1):
        async for contender in round_robin(bots, times):
            samples[measure][contender.name].append(await action(contender) * 1000)

    return record


async def measure_one_start(bots, known, new, samples):
    """Start each bot, and measure it. It has answered in the `known` chat before."""
    record = recorder(bots, samples)
    await record("Start to first poll", lambda bot: bot.start())
    await record("The first message after a start", lambda bot: bot.ask([known]))
    await record("Message to final, warm", lambda bot: bot.ask([known]), 15)
    for contender in bots:
        samples["Memory after 16 turns"][contender.name].append(sum(contender.memory_mb()))
    for chat in new[20:]:
        await record("A new chat's first message", lambda bot, chat=chat: bot.ask([chat]))
    await record("20 new chats at once", lambda bot: bot.ask(new[:20]))
    await record("20 chats at once, warm", lambda bot: bot.ask(new[:20]), 2)
    for contender in bots:
        await contender.stop()
    await record("Start to first answer", lambda bot: start_with_message(bot, new[-1]))
    for contender in bots:
        await contender.stop()


async def start_with_message(bot, chat):
    """Return the seconds from a start to the answer to a message that was already waiting."""
    seconds, _ = await asyncio.gather(bot.ask([chat]), bot.start())
    return seconds


async def first_start(samples):
    async with contenders(*NAMES) as bots:
        record = recorder(bots, samples)
        await record("Start to first poll, on a new home", lambda bot: bot.start())
        await record(
            "The first message after a start, on a new home", lambda bot: bot.ask(CHATS[:1])
        )


def calls(contender):
    """Count the bot's API calls, except polling and start-up calls."""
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
        known = CHATS[-1]
        for number in range(starts):
            new = CHATS[number * NEW_CHATS :][:NEW_CHATS]
            await measure_one_start(bots, known, new, samples)
            known = new[0]  # Its history is short, since the floor forgets every chat at a start.
            await first_start(samples)
            helps += [help_ms() for _ in range(3)]

    missed = False
    print("| Median | Floor | Lastword | Ratio | Noise | Target |\n|---|--:|--:|--:|--:|--:|")
    for measure, (unit, target) in MEASURES.items():
        low, again, high = (median(samples[measure][name]) for name in NAMES)
        missed |= target is not None and high / low > target
        print(
            f"| {measure} | {low:.0f} {unit} | {high:.0f} {unit} | {high / low:.2f} "
            f"| {again / low:.2f} | {target or ''} |"
        )
    share = median(helps) / median(samples["Start to first poll"][ours.name])
    requests, api = ours.model.count / ours.turns_taken, calls(ours) / ours.turns_taken
    print(f"\n`lastword --help`: {median(helps):.0f} ms, {share:.2f} of a start (target 0.25)")
    print(f"Model requests a turn, over {ours.turns_taken} turns: {requests:.3f} (target 1)")
    print(f"  the floor's: {floor.model.count / floor.turns_taken:.3f}")
    print(f"Bot API calls a turn: {api:.2f} (target 2)")
    return missed or share > 0.25 or requests > 1 or api > 2


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else STARTS)))
