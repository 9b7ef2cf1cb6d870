"""Starts, kills and freezes the workers and the Temporal server of a chaos run."""

import asyncio
import random
import signal
from collections.abc import Sequence

from lastword.testing import Stage
from lastword.testing.fake_telegram.state import Message
from lastword.testing.fake_telegram.users import Person
from lastword.testing.workers import PROJECT, TemporalServer, WorkerMachine, configure_workers

VICTIMS = ("a worker", "a worker, frozen", "Temporal")
MAX_OUTAGE_S = 15  # some workers return in time, and others lose their conversations
# These messages only report a state. The judge must not count them as last words.
INFO_MESSAGES = (
    "Now working in",
    "No worker for",
    "This conversation has moved",
    "Temporal, which",
)


class WorkerFleet:
    def __init__(self, stage: Stage, size: int, runs: int, seed: int) -> None:
        self.temporal = TemporalServer(stage.folder / "temporal.db")
        configure_workers(stage, self.temporal)
        agent = {"name": stage.settings["agent"].get("name")}
        self.machines = [
            WorkerMachine(stage, stage.folder / name, name, workers={"runs": runs}, agent=agent)
            for name in (f"worker{number}" for number in range(1, size + 1))
        ]
        self._stage = stage
        self._rng = random.Random(f"{seed} workers")
        self._outages: dict[object, asyncio.Task[None]] = {}

    async def start(self, people: Sequence[Person]) -> None:
        self.temporal.start()
        for machine in self.machines:
            await machine.start()
        for machine in self.machines:
            await machine.ready()
        for person in people:
            person.post(f"/project@{self._stage.telegram.username} {PROJECT}")
        for person in people:
            await person.receives("Now working in")

    async def take_down(self, target: str) -> None:
        """Take a worker or Temporal down for a random time. Outages may overlap."""
        victim = self.temporal if target == "Temporal" else self._rng.choice(self.machines)
        outage_s = self._rng.uniform(0.1, MAX_OUTAGE_S)
        if victim in self._outages:
            await self._outages[victim]
        self._outages[victim] = asyncio.create_task(self._outage(victim, target, outage_s))

    async def stop(self) -> list[int]:
        """Stop the workers, and return any exit codes other than 0."""
        await asyncio.gather(*self._outages.values())
        for machine in self.machines:
            await machine.ready()
            machine.process.terminate()
        return [code for machine in self.machines if (code := await machine.process.wait())]

    async def _outage(
        self, victim: WorkerMachine | TemporalServer, target: str, seconds: float
    ) -> None:
        if isinstance(victim, TemporalServer):
            victim.kill()
            await asyncio.sleep(seconds)
            victim.start()
        elif target == "a worker":
            await victim.kill()
            await asyncio.sleep(seconds)
            await victim.start()
        else:
            victim.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(seconds)
            victim.process.send_signal(signal.SIGCONT)


def info_kind(message: Message) -> str | None:
    """Return which of `INFO_MESSAGES` a message starts with, if any."""
    return next(filter(message.text.startswith, INFO_MESSAGES), None)
