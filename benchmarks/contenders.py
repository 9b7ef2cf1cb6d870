"""Lastword or the floor as a process, with its own Codex, fake Bot API and instant model."""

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
CHATS = range(2000, 8000)
PACE_S = 1.05  # Telegram takes a message a second in a chat, and 30 a second overall


@asynccontextmanager
async def contenders(*names):
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        yield [await stack.enter_async_context(Contender(name, folder)) for name in names]


async def taking_turns(bots, rounds):
    """Each bot once a round, at Telegram's pace. The next waits until the last is quiet."""
    for _ in range(rounds):
        began = time.monotonic()
        for bot in bots:
            yield bot
            await bot.quiet()
        bots.append(bots.pop(0))  # nobody is always first
        await asyncio.sleep(began + PACE_S - time.monotonic())


class Contender(Stage):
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
        """Seconds until its first poll."""
        url = f"{self.telegram.url}/bot{self.telegram.token}"
        floor = [sys.executable, FLOOR, url, self.workspace]
        command = command or (floor if self.name.startswith("floor") else [LASTWORD, "run"])
        self.telegram.calls.clear()
        with (self.folder / "log").open("a") as log:
            began = time.time()
            self._process = await asyncio.create_subprocess_exec(*command, env=self.env, stderr=log)
        polls = await self.until(lambda: self.telegram.called("getUpdates"), "the first poll")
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
        """Seconds from one message in each of these chats until the last answer shows."""
        people = [*map(self.person, chats)]
        began = time.perf_counter()
        for person in people:
            person.post("Hello")
        answers = [await person.receives(timeout=300) for person in people]
        assert {each.text for each in answers} == {"Done."}, answers
        self.turns_taken += len(people)
        return max(each.shown_at for each in answers) - began

    async def quiet(self):
        """Waits until its processes have stopped working, so that they disturb no other."""
        before = None
        while before != (before := self.cpu_s()):
            await asyncio.sleep(0.05)

    def tree(self):
        """Its processes' folders in /proc. The first is its own."""
        found = [Path(f"/proc/{self._process.pid}")]
        for process in found:
            with suppress(OSError):
                for children in process.glob("task/*/children"):
                    found += (Path("/proc", pid) for pid in children.read_text().split())
        return found

    def memory_mb(self):
        """Anonymous pages, of each process."""
        return self._each("status", lambda text: int(text.split("RssAnon:")[1].split()[0]) / 1024)

    def cpu_s(self):
        def seconds(stat):
            return sum(map(int, stat.rpartition(")")[2].split()[11:15])) / os.sysconf("SC_CLK_TCK")

        return sum(self._each("stat", seconds))

    def descriptors(self):
        return sum(len([*each.glob("fd/*")]) for each in self.tree())

    def _answer(self, request):
        self.requested_at = time.perf_counter()
        return final("Done.")

    def _each(self, name, read):
        values = []
        for process in self.tree():
            with suppress(OSError, IndexError):  # it has just ended
                values.append(read((process / name).read_text()))
        return values
