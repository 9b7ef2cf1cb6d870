"""Checks that every message gets a last word while processes are killed and Telegram fails.

Usage: `python benchmarks/chaos.py [--seed N]`. It needs Linux.
It exits with 1 if a message is lost, repeated or misrouted, or if a target is missed.

Simulated users write to a real `lastword run` with a real agent. Both are killed at random, and
Telegram fails at random. The seed fixes the messages, the kills and the sequence of faults, but not
how the processes interleave. With `--workers N`, the agents run on workers, and the workers and
Temporal are killed too.
"""

import argparse
import asyncio
import os
import random
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from chaos_common import (
    BotProcess,
    argument_parser,
    format_message,
    kill_orphans,
    measure_and_print,
    processes,
    run_audit,
)
from chaos_judge import Verdict, carries, is_status, judge
from chaos_model import Model
from chaos_workers import VICTIMS, WorkerFleet, info_kind

from lastword.runtime.utils.clock import from_timestamp
from lastword.testing import (
    ScriptedModel,
    Stage,
    flood_wait,
    lost_request,
    lost_response,
    server_error,
)
from lastword.testing.fake_telegram.state import Message
from lastword.testing.fake_telegram.users import Person

FAULTS = {  # the probability of each fault, for every call to Telegram
    flood_wait(1): 0.02,
    flood_wait(4): 0.005,
    server_error(502): 0.015,
    server_error(500, arrives=True): 0.005,
    lost_request(): 0.01,
    lost_response(): 0.01,
}
AGENTS = {"codex": "Codex", "claude": "Claude Code"}
RESTART_TARGET_S = 3
NOTICE_TARGET = 0.005  # the highest share of messages that may end in a notice
PATIENCE_S = 90  # after this long with no new reply, unanswered messages count as lost


@dataclass
class Restart:
    killed_at: float
    started_at: float


class Chaos:
    """One chaos run, which posts the messages and kills the processes on a seeded schedule."""

    def __init__(self, stage: Stage, model: Model, options: argparse.Namespace) -> None:
        self.stage = stage
        self.model = model
        self.options = options
        self.asked: list[Message] = []
        self.kills: Counter[str] = Counter()
        self.restarts: list[Restart] = []
        self.bot = BotProcess(stage)
        self._seconds = options.messages / options.rate
        self._people = self._admit_people()
        self.fleet = None
        if options.workers:
            self.fleet = WorkerFleet(stage, options.workers, options.conversations, options.seed)
            model.workspaces = [machine.workspace for machine in self.fleet.machines]

    async def run(self) -> None:
        telegram = self.stage.telegram
        telegram.rate_limits = True
        await self.bot.start()
        await self.stage.until(lambda: telegram.called("getUpdates"), "Lastword to start")
        if self.fleet:
            await self.fleet.start(self._people)
        telegram.fail_randomly(FAULTS, seed=self.options.seed, method="*")
        began = time.monotonic()
        await asyncio.gather(self._write(began), self._kill(began))
        await self._settle()
        if self.fleet:
            self.bot.exits += await self.fleet.stop()
        await self.bot.stop()

    def verdict(self) -> Verdict:
        return judge(
            self.asked,
            [message for message in self.stage.telegram.messages if not info_kind(message)],
        )

    def _admit_people(self) -> list[Person]:
        """Return the people who will write, and configure the bot to let them in."""
        people = [_person(self.stage, number) for number in range(self.options.conversations)]
        groups = sorted({person.room.id for person in people if person.room.id < 0})
        self.stage.configure(
            telegram={"allow_users": [person.id for person in people], "allow_groups": groups}
        )
        return people

    async def _write(self, began: float) -> None:
        """Post the messages. A third closely follow the previous one, to land inside its turn."""
        rng, plan = random.Random(f"{self.options.seed} messages"), []
        for _ in range(self.options.messages):
            if plan and rng.random() < 1 / 3:
                plan.append((plan[-1][0] + rng.uniform(0, 0.8), plan[-1][1]))
            else:
                plan.append((rng.uniform(0, self._seconds), rng.choice(self._people)))
        for number, (at, person) in enumerate(sorted(plan, key=lambda entry: entry[0]), 1):
            await asyncio.sleep(began + at - time.monotonic())
            mention = f"@{self.stage.telegram.username} " if person.room.id < 0 else ""
            self.asked.append(person.post(f"{mention}Q{number}"))

    async def _kill(self, began: float) -> None:
        """Kill processes. Half the kills are timed to an answer, which chance would seldom hit."""
        rng = random.Random(f"{self.options.seed} kills")
        others = VICTIMS if self.fleet else (AGENTS[self.options.agent], "both")
        for at in sorted(rng.uniform(0, self._seconds) for _ in range(self.options.kills)):
            target = rng.choice(("Lastword", *others))
            aimed, delay = rng.random() < 0.5, rng.uniform(0, 0.06)
            await asyncio.sleep(began + at - time.monotonic())
            await self.bot.restart_if_exited()
            if aimed:
                self.model.answering.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.model.answering.wait(), 3)
                await asyncio.sleep(delay)
            if target in VICTIMS:
                await self.fleet.take_down(target)
            while not self.fleet and target != "Lastword" and not self._kill_agent():
                await asyncio.sleep(0.05)
                await self.bot.restart_if_exited()
            if target in ("Lastword", "both"):
                await self.bot.restart_if_exited()
                await self.bot.kill()
                killed_at = time.time()
                await asyncio.sleep(0.1)  # as a service manager does
                self.restarts.append(Restart(killed_at, time.time()))
                await self.bot.start()
            self.kills[target] += 1

    def _kill_agent(self) -> bool:
        """Kill all the agent's processes, and return whether there were any."""
        killed = False
        for pid, parent, words in processes(self.stage.folder):
            if parent == self.bot.process.pid and {"app-server", "--strict-mcp-config"} & {*words}:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                    killed = True
        return killed

    async def _settle(self) -> None:
        """Wait until every message is answered and nothing, not even a repeat, is left to send."""
        unsettled = (
            "SELECT 1 FROM inbox WHERE settled_at IS NULL"
            " UNION SELECT 1 FROM deliveries WHERE settled_at IS NULL"
        )
        ended = time.perf_counter()
        while self.verdict().lost or self.stage.rows(unsettled):
            shown_at = (m.shown_at for m in self.stage.telegram.messages if not is_status(m))
            if time.perf_counter() - max([ended, *shown_at]) > PATIENCE_S:
                return
            await self.bot.restart_if_exited()
            await asyncio.sleep(0.25)

    def restart_delays(self) -> list[float]:
        """Return the seconds from each restart until Telegram got a final that was left unsent.

        The database is used only to find those finals. A final is ignored if a flood wait held its
        chat, an earlier send met a fault, the next kill came within the target time, or the outbox
        gave up on it.
        """
        finals = self.stage.rows(
            "SELECT target, text, created_at, settled_at FROM deliveries"
            " WHERE intent = 'final' AND state = 'confirmed'"
        )
        calls, delays = self.stage.telegram.calls, []
        ends = [*(restart.killed_at for restart in self.restarts[1:]), time.time()]
        for restart, end in zip(self.restarts, ends, strict=False):
            for row in finals:
                if (
                    not from_timestamp(row.created_at)
                    < restart.killed_at
                    < from_timestamp(row.settled_at)
                ):
                    continue
                chat = int(row.target.split(":")[1].split("/")[0])
                ours = [call for call in calls if call.chat == chat and call.at < end]
                since = [call for call in ours if call.at > restart.started_at]
                tried = next((call.at for call in since if carries(call, row.text)), end)
                held = any(
                    call.at < tried and call.at + _wait_s(call) > restart.started_at
                    for call in ours
                    if call.status != 200
                )
                if not held and (tried < end or end - restart.started_at > RESTART_TARGET_S):
                    delays.append(tried - restart.started_at)
        return delays


def _wait_s(call) -> int:
    return int(call.error.rpartition(" ")[2]) if call.status == 429 else 0


def _person(stage: Stage, number: int) -> Person:
    """Return a user. Of every ten conversations, two are topics and one is a plain group."""
    tens, unit = divmod(number, 10)
    group = {1: -(10**12) - 1 - tens, 2: -(10**12) - 1 - tens, 3: -1 - tens}.get(unit)
    topic = 10 + unit if unit in (1, 2) else None
    return stage.telegram.person(2000 + number, f"User {number}", group=group, topic=topic)


async def measure(folder: Path, options: argparse.Namespace) -> dict:
    stage = Stage(folder)
    model = Model(options.seed, stage.workspace)
    await stage.model.close()
    stage.model = ScriptedModel(model, keep_requests=False)
    stage.configure_codex()
    if options.agent == "claude":
        stage.use_claude()
        stage.configure(agents={"claude": {"warm": options.conversations}})
    chaos, began = Chaos(stage, model, options), time.monotonic()
    try:
        async with stage:
            await chaos.run()
            audit = await run_audit(stage)
    finally:
        if chaos.fleet:
            chaos.fleet.temporal.kill()
        orphans = kill_orphans(stage.folder)
    verdict, delays, telegram = chaos.verdict(), chaos.restart_delays(), stage.telegram
    everything = sorted([*chaos.asked, *telegram.messages], key=lambda each: each.shown_at)
    (folder / "chats.txt").write_text(
        "".join(f"{format_message(message)}\n" for message in everything), "utf-8"
    )
    fates = audit["inputs"]
    ended = fates.get("answered", 0) + fates.get("notice", 0)
    ended -= options.conversations if chaos.fleet else 0  # each began with /project
    return {
        "seconds": round(time.monotonic() - began),
        "messages": len(chaos.asked),
        "kills": dict(chaos.kills),
        "faults": dict(Counter(call.fault.name for call in telegram.calls if call.fault)),
        "model requests": stage.model.count,
        "answered": len(verdict.answered),
        "ended in a notice": len(verdict.noticed),
        "notices": dict(Counter(notice.text[:40] for notice in verdict.notices)),
        "asides": dict(Counter(filter(None, map(info_kind, telegram.messages)))),
        "files": sum(bool(message.file) for message in telegram.messages),
        "marked repeats": len(verdict.marked),
        "marked, but the only copy": len(verdict.marked_firsts),
        "twice in the model's history": len(model.seen_twice),
        "status messages left": sum(is_status(m) and not m.deleted for m in telegram.messages),
        "processes left": dict(orphans),
        "unsent final after a restart": {
            "cases": len(delays),
            "median s": round(statistics.median(delays or [0]), 2),
            "slowest s": round(max(delays, default=0), 2),
        },
        "audit": fates,
        "broken": {
            "lost": [format_message(chaos.asked[number - 1]) for number in sorted(verdict.lost)],
            "unmarked repeats": [*map(format_message, verdict.unmarked)],
            "misrouted": [*map(format_message, verdict.misrouted)],
            "needless answers": [*map(format_message, verdict.needless)],
            "exits of its own": chaos.bot.exits,
            "faults of the model": stage.model.problems,
            "audit findings": audit["findings"]
            or ([fates] if audit["exit"] or ended != len(chaos.asked) else []),
        },
    }


def missed_targets(report: dict) -> Iterator[str]:
    if report["unsent final after a restart"]["slowest s"] > RESTART_TARGET_S:
        yield f"An unsent final took over {RESTART_TARGET_S} s to go out."
    if report["ended in a notice"] >= NOTICE_TARGET * report["messages"]:
        yield f"At least {NOTICE_TARGET:.1%} of the messages ended in a notice."
    if report["processes left"]:
        yield "Processes outlived the bot."


def main() -> int:
    parser = argument_parser(__doc__, kills=50, rate=3)
    parser.add_argument("--agent", choices=AGENTS, default="codex")
    parser.add_argument("--workers", type=int, default=0, help="needs `temporal` on the PATH")
    report = measure_and_print(measure, parser.parse_args())
    for problem in (missed := [*missed_targets(report)]):
        print(problem, file=sys.stderr)
    return int(bool(missed) or any(report["broken"].values()))


if __name__ == "__main__":
    sys.exit(main())
