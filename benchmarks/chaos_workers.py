"""The workers of a chaos run and their Temporal server, and what is done to them."""

import asyncio
import random
import signal
from collections.abc import Sequence

from lastword.testing import Stage
from lastword.testing.fake_telegram.state import Message
from lastword.testing.fake_telegram.users import Person
from lastword.testing.workers import PROJECT, TemporalServer, WorkerMachine, configure_workers

VICTIMS = ("a worker", "a worker, frozen", "Temporal")
AWAY_S = 15  # at most. So some workers are back in time, and others lose their conversations
# These say what goes on, and are nobody's last word. The judge must not take them for one.
ASIDES = ("Now working in", "No worker for", "This conversation has moved", "Temporal, which")


class Crew:
    def __init__(self, stage: Stage, size: int, runs: int, seed: int) -> None:
        self.temporal = TemporalServer(stage.folder / "temporal.db")
        configure_workers(stage, self.temporal)
        agent = {"name": stage.settings["agent"].get("name")}
        self.machines = [
            WorkerMachine(stage, stage.folder / name, name, workers={"runs": runs}, agent=agent)
            for name in (f"worker{number}" for number in range(1, size + 1))
        ]
        self._stage = stage
        self._dice = random.Random(f"{seed} workers")
        self._away: dict[object, asyncio.Task[None]] = {}

    async def start(self, people: Sequence[Person]) -> None:
        self.temporal.start()
        for each in self.machines:
            await each.start()
        for each in self.machines:
            await each.ready()
        for each in people:
            each.post(f"/project@{self._stage.telegram.username} {PROJECT}")
        for each in people:
            await each.receives("Now working in")

    async def strike(self, whom: str) -> None:
        """It comes back by itself. Meanwhile others may be struck, and so all be away at once."""
        victim = self.temporal if whom == "Temporal" else self._dice.choice(self.machines)
        away_s = self._dice.uniform(0.1, AWAY_S)
        if victim in self._away:
            await self._away[victim]
        self._away[victim] = asyncio.create_task(self._absence(victim, whom, away_s))

    async def stop(self) -> list[int]:
        """Gives the exit codes that are not those of an orderly stop."""
        await asyncio.gather(*self._away.values())
        for each in self.machines:
            await each.ready()
            each.process.terminate()
        return [code for each in self.machines if (code := await each.process.wait())]

    async def _absence(
        self, victim: WorkerMachine | TemporalServer, whom: str, seconds: float
    ) -> None:
        if isinstance(victim, TemporalServer):
            victim.kill()
            await asyncio.sleep(seconds)
            victim.start()
        elif whom == "a worker":
            await victim.kill()
            await asyncio.sleep(seconds)
            await victim.start()
        else:
            victim.process.send_signal(signal.SIGSTOP)
            await asyncio.sleep(seconds)
            victim.process.send_signal(signal.SIGCONT)


def aside(message: Message) -> str | None:
    return next(filter(message.text.startswith, ASIDES), None)
