"""Runs Lastword or the floor, a minimal baseline bot, as a process for benchmarks to measure."""

import asyncio
import os
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from lastword.testing import Stage, final

LASTWORD = Path(sys.executable).with_name("lastword")
FLOOR = Path(__file__).with_name("floor.py")
CHATS = range(2000, 2300)
PACE_S = 1.05  # Telegram takes a message a second in a chat, and 30 a second overall


@asynccontextmanager
async def contenders(*names):
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        yield [await stack.enter_async_context(Contender(name, folder)) for name in names]


async def round_robin(bots, rounds):
    """Yield each bot once a round, at Telegram's pace, after the previous one has gone idle."""
    for _ in range(rounds):
        began = time.monotonic()
        for bot in bots:
            yield bot
            await bot.quiet()
        bots.append(bots.pop(0))  # nobody is always first
        await asyncio.sleep(began + PACE_S - time.monotonic())


class Contender(Stage):
    """One measured bot, with its own Codex, fake Telegram and instant model."""

    def __init__(self, name, folder):
        super().__init__(Path(folder, name))
        self.name = name
        self.model = type(self.model)(self._answer, keep_requests=False)
        self.configure_codex(model_providers={"mock": {"base_url": self.model.url}})
        self.configure(telegram={"allow_users": [*CHATS]})
        self.turns_taken = 0
        self.requested_at = 0.0
        self._people = {}
        self._process = None

    async def __aexit__(self, *error):
        await self.stop()
        await super().__aexit__(*error)

    async def start(self, command=None):
        """Start the bot, and return the seconds until its first poll."""
        url = f"{self.telegram.url}/bot{self.telegram.token}"
        floor = [sys.executable, FLOOR, url, self.workspace]
        command = command or (floor if self.name.startswith("floor") else [LASTWORD, "run"])
        earlier = len(self.telegram.called("getUpdates"))
        with (self.folder / "log").open("a") as log:
            began = time.time()
            self._process = await asyncio.create_subprocess_exec(*command, env=self.env, stderr=log)
        polls = await self.until(lambda: self.telegram.called("getUpdates")[earlier:], "a poll")
        return polls[0].at - began

    async def stop(self):
        if self._process and self._process.returncode is None:
            # The floor would answer its last batch again if it had not confirmed it.
            await self.until(lambda: not self.telegram.updates.pending)
            self._process.terminate()
            await self._process.wait()

    def person(self, chat):
        return self._people.setdefault(chat, self.telegram.person(chat))

    async def ask(self, chats):
        """Post one message in each chat, and return the seconds until the last answer shows."""
        people = [*map(self.person, chats)]
        began = time.perf_counter()
        for person in people:
            person.post("Hello")
        answers = [await person.receives(timeout=300) for person in people]
        assert {answer.text for answer in answers} == {"Done."}, answers
        self.turns_taken += len(people)
        return max(answer.shown_at for answer in answers) - began

    async def quiet(self):
        """Wait until the bot's processes use no more CPU, so that they disturb no other bot."""
        before = None
        while before != (before := self.cpu_s()):
            await asyncio.sleep(0.05)

    def tree(self):
        """Return the /proc folders of the bot's process and its descendants, the bot's first."""
        found = [Path(f"/proc/{self._process.pid}")]
        for process in found:
            with suppress(OSError):
                for children in process.glob("task/*/children"):
                    found += (Path("/proc", pid) for pid in children.read_text().split())
        return found

    def memory_mb(self):
        """Return the anonymous resident memory of each of the bot's processes, in MB."""
        return self._read_proc(
            "status", lambda text: int(text.split("RssAnon:")[1].split()[0]) / 1024
        )

    def cpu_s(self):
        def seconds(stat):
            return sum(map(int, stat.rpartition(")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")

        return sum(self._read_proc("stat", seconds))

    def descriptors(self):
        return sum(len([*process.glob("fd/*")]) for process in self.tree())

    def _answer(self, request):
        self.requested_at = time.perf_counter()
        return final("Done.")

    def _read_proc(self, name, read):
        values = []
        for process in self.tree():
            with suppress(OSError, IndexError):  # it has just ended
                values.append(read((process / name).read_text()))
        return values
