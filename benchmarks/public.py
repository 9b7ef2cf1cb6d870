"""Has thousands of strangers write once each to a public bot, while its processes are killed.

Usage: `python benchmarks/public.py [--people N]`. It needs Linux.
It exits with 1 if a message is lost, repeated or misrouted, or if a conversation stays in memory.

The bot is a real `lastword run` with the real Codex, under the default limits. People come in three
phases, each of which is answered before the next begins. In the first, two fifths of them arrive
at random times, `--rate` a second on average, while Lastword and Codex are killed. In the second,
as many arrive in the same way with no kills. In the third, the last fifth write all at once. The
bot is then left idle until both processes have unloaded every conversation.
"""

import argparse
import asyncio
import math
import random
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import aiohttp
from aiohttp.test_utils import unused_port
from chaos import NOTICE_TARGET, Chaos
from chaos_common import (
    common_arguments,
    format_message,
    kill_orphans,
    measure_and_print,
    processes,
    run_audit,
)
from chaos_judge import IDLE
from chaos_model import ThreadState

from lastword.runtime.agents.codex.session import IDLE_S
from lastword.testing import ScriptedModel, Stage, final
from lastword.testing.fake_telegram.state import Message
from lastword.testing.fake_telegram.users import Person
from lastword.testing.model_request import Request
from lastword.testing.steps import Step

FIRST_ID = 100_000
UNLOAD_PATIENCE_S = IDLE_S + 60


class Model:
    """Answers every open question in the request, so that a mixed-up thread shows in the chats."""

    def __init__(self, seed: int) -> None:
        self.answering = asyncio.Event()  # set as each answer leaves
        self._seed = seed

    async def __call__(self, request: Request) -> Step:
        if not (numbers := ThreadState().read(request).open):
            return final(IDLE)
        await asyncio.sleep(random.Random(f"{self._seed} {numbers[0]}").uniform(0.02, 0.4))
        self.answering.set()
        return final(" ".join(f"A{number}.1/1" for number in numbers))


@dataclass
class Memory:
    """What each process holds. The sizes are of anonymous resident memory."""

    lastword_conversations: int = 0
    lastword_mb: int = 0
    codex_threads: int = 0
    codex_mb: int = 0


class Crowd(Chaos):
    """A chaos run in which each message comes from a new visitor, and Telegram does not fail."""

    def __init__(self, stage: Stage, model: Model, options: argparse.Namespace) -> None:
        self._steady = options.people * 2 // 5
        with_kills = {"messages": self._steady, "agent": "codex", "workers": 0}
        self._port = unused_port()
        super().__init__(stage, model, argparse.Namespace(**vars(options), **with_kills))
        self.phases: dict[str, list[Message]] = {}
        self.memory: dict[str, Memory] = {}

    async def run(self) -> None:
        telegram, steady = self.stage.telegram, self._steady
        telegram.rate_limits = True
        await self.bot.start()
        await self.stage.until(lambda: telegram.called("getUpdates"), "Lastword to start")
        await asyncio.gather(
            self._arrive("with kills", steady, self._seconds), self._kill(time.monotonic())
        )
        await self._settle()
        self.memory["after the kills"] = await self._read_memory()
        for phase, count, seconds in [
            ("steady", steady // 2, self._seconds / 2),
            ("steady", steady - steady // 2, self._seconds / 2),
            ("all at once", self.options.people - 2 * steady, 0),
        ]:
            await self._arrive(phase, count, seconds)
            await self._settle()
            self.memory[f"after {len(self.asked)} people"] = await self._read_memory()
        if not self.options.no_idle:
            await self._wait_for_unloading()
        await self.bot.stop()

    def speed(self, phase: str) -> dict[str, float]:
        """Return a phase's rate, and the delays from a message to the first reply in its chat."""
        replied_at: dict[int, float] = {}
        for message in self.stage.telegram.messages:
            if not message.is_status:
                replied_at.setdefault(message.room.id, message.shown_at)
        asked = [message for message in self.phases[phase] if message.room.id in replied_at]
        if not asked:
            return {}
        delays = sorted(replied_at[message.room.id] - message.shown_at for message in asked)
        seconds = max(replied_at[message.room.id] for message in asked) - asked[0].shown_at
        return {
            "people": len(asked),
            "turns a second": round(len(asked) / seconds, 1),
            "median s": round(delays[len(delays) // 2], 2),
            "p95 s": round(delays[math.ceil(0.95 * len(delays)) - 1], 2),
            "slowest s": round(delays[-1], 2),
        }

    def _admit_people(self) -> list[Person]:
        self.stage.configure(
            agent={"profile": "assistant", "workspace": None},
            access={"open": True},
            telegram={"allow_users": [1001], "allow_groups": []},
            http={"port": self._port},  # for /metrics
        )
        ids = range(FIRST_ID, FIRST_ID + self.options.people)
        return [self.stage.telegram.person(id, f"Visitor {id}") for id in ids]

    async def _arrive(self, phase: str, count: int, seconds: float) -> None:
        """Have the next people write at random times, whether or not the bot keeps up."""
        rng, began = random.Random(f"{self.options.seed} {len(self.asked)}"), time.monotonic()
        for at in sorted(rng.uniform(0, seconds) for _ in range(count)):
            await asyncio.sleep(began + at - time.monotonic())
            message = self._people[len(self.asked)].post(f"Q{len(self.asked) + 1}")
            self.asked.append(message)
            self.phases.setdefault(phase, []).append(message)

    async def _wait_for_unloading(self) -> None:
        deadline = time.monotonic() + UNLOAD_PATIENCE_S
        while time.monotonic() < deadline:
            await asyncio.sleep(5)
            memory = self.memory["idle"] = await self._read_memory()
            if not (memory.lastword_conversations or memory.codex_threads):
                return

    async def _read_memory(self) -> Memory:
        """Ask Lastword for its count. Codex keeps the file of each loaded thread open."""
        memory, metrics, deadline = Memory(), None, time.monotonic() + self.stage.patience_s
        while not metrics:
            try:
                url = f"http://127.0.0.1:{self._port}/metrics"
                async with aiohttp.request("GET", url, raise_for_status=True) as response:
                    metrics = await response.text()
            except aiohttp.ClientConnectionError:  # The bot is starting again after the last kill.
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(0.25)
        loaded = re.search(r"^lastword_loaded_conversations (\d+)", metrics, re.MULTILINE)
        memory.lastword_conversations = int(loaded[1])
        memory.lastword_mb = _resident_mb(self.bot.process.pid)
        for pid, parent, words in processes(self.stage.folder):
            if parent == self.bot.process.pid and "app-server" in words:
                memory.codex_mb += _resident_mb(pid)
                memory.codex_threads += _open_thread_files(pid)
        return memory


def _resident_mb(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) // 1024


def _open_thread_files(pid: int) -> int:
    names = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):  # It has just been closed.
            names.add(descriptor.readlink().name)
    return sum(name.startswith("rollout-") for name in names)


def memory_faults(memory: dict[str, Memory]) -> list[str]:
    """Name each count that was not zero when idle, or that never saw anything to count."""
    faults = []
    for count in ("lastword_conversations", "codex_threads"):
        if not any(getattr(reading, count) for reading in memory.values()):
            faults.append(f"{count} was never above 0")
        elif "idle" in memory and (left := getattr(memory["idle"], count)):
            faults.append(f"{count} was still {left} after {UNLOAD_PATIENCE_S:.0f} idle seconds")
    return faults


async def measure(folder: Path, options: argparse.Namespace) -> dict:
    stage, model = Stage(folder), Model(options.seed)
    await stage.model.close()
    stage.model = ScriptedModel(model, keep_requests=False)
    stage.configure_codex()
    crowd, began = Crowd(stage, model, options), time.monotonic()
    try:
        async with stage:
            await crowd.run()
            audit = await run_audit(stage)
            await asyncio.sleep(1.5)  # Codex's hooks take up to a second to notice its exit.
    finally:
        orphans = kill_orphans(stage.folder)
    verdict = crowd.verdict()
    to_visitors = [notice for notice in verdict.notices if notice.room.id >= FIRST_ID]
    return {
        "seconds": round(time.monotonic() - began),
        "people": len(crowd.asked),
        "kills": dict(crowd.kills),
        "model requests": stage.model.count,
        "answered": len(verdict.answered),
        "ended in a notice": len(verdict.noticed),
        "notices": dict(Counter(notice.text[:40] for notice in to_visitors)),
        "reports to the owner": len(verdict.notices) - len(to_visitors),
        "marked repeats": len(verdict.marked),
        "marked, but the only copy": len(verdict.marked_firsts),
        **{phase: crowd.speed(phase) for phase in crowd.phases},
        **{f"memory {when}": asdict(reading) for when, reading in crowd.memory.items()},
        "broken": {
            "lost": [format_message(crowd.asked[number - 1]) for number in sorted(verdict.lost)],
            "unmarked repeats": [*map(format_message, verdict.unmarked)],
            "misrouted": [*map(format_message, verdict.misrouted)],
            "needless answers": [*map(format_message, verdict.needless)],
            "faults of memory": memory_faults(crowd.memory),
            "exits of its own": crowd.bot.exits,
            "processes left": [*orphans.elements()],
            "faults of the model": stage.model.problems,
            "audit findings": audit["findings"] or ([audit["inputs"]] if audit["exit"] else []),
        },
    }


def main() -> int:
    parser = common_arguments(__doc__, kills=30, rate=5)
    parser.add_argument("--people", type=int, default=5000)
    parser.add_argument("--no-idle", action="store_true", help="skip the five idle minutes")
    options = parser.parse_args()
    if options.people < 5 or options.rate <= 0:
        parser.error("It takes 5 people or more, and a rate above 0.")
    report = measure_and_print(measure, options)
    if too_many_notices := report["ended in a notice"] >= NOTICE_TARGET * report["people"]:
        print(f"At least {NOTICE_TARGET:.1%} of the messages ended in a notice.", file=sys.stderr)
    return int(too_many_notices or any(report["broken"].values()))


if __name__ == "__main__":
    sys.exit(main())
