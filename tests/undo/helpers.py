"""Runs turns that change files, with no agent, and describes trees of files."""

import os
import stat
import time
from contextlib import asynccontextmanager
from itertools import count

from lastword.runtime.config import AgentOptions
from lastword.runtime.utils.clock import Clock
from lastword.runtime.utils.home import Home
from lastword.runtime.workspace.checkpoints import Checkpoints
from lastword.runtime.workspace.checkpoints.recording import Recording, Step
from lastword.runtime.workspace.policy import Policy


class Machine:
    """A workspace and its checkpoints."""

    def __init__(self, folder, workspace="work"):
        self.workspace, self.home = folder / workspace, Home(folder / "user/.lastword")
        self.workspace.mkdir(parents=True, exist_ok=True)
        self.home.create()
        self._env = {"PATH": os.environ["PATH"], "HOME": str(folder / "user")}
        self._numbers = count(1)
        self.restart()

    def restart(self):
        options = AgentOptions.model_construct(workspace=self.workspace)
        self.policy = Policy.build(options, self.home, self._env)
        self.checkpoints = Checkpoints(self.home, lambda: self.policy, Clock())

    @asynccontextmanager
    async def run(self, chat="ann"):
        recording = Recording(chat, next(self._numbers), "Go", continues=False)
        async with self.checkpoints.record(self.workspace, recording):
            yield recording

    @asynccontextmanager
    async def step(self, recording, edits=""):
        recording.steps.append(step := Step(time.time(), edits=edits))
        yield
        step.ended = time.time()
        await self.checkpoints.scan(self.workspace)

    @asynccontextmanager
    async def turn(self, chat="ann"):
        """Whatever the block writes is written by the one command of a turn."""
        async with self.run(chat) as recording, self.step(recording):
            yield recording

    async def undo(self, chat="ann", *, redo=False, request=None):
        request = request or str(next(self._numbers))
        return await self.checkpoints.restore(self.workspace, chat, request, redo=redo)

    async def redo(self, chat="ann"):
        return await self.undo(chat, redo=True)

    async def diff(self, chat="ann"):
        return (await self.checkpoints.last_diff(self.workspace, chat)).changes

    def write(self, files):
        for name, text in files.items():
            (self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (self.workspace / name).write_text(text)

    def texts(self):
        files = tree(self.workspace).items()
        return {
            name: content.decode()
            for name, (mode, content) in files
            if stat.S_ISREG(mode) and ".git" not in name.split("/")
        }


def tree(top):
    """Return the mode and the bytes of everything under a folder, by relative path."""
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (top / folder / name for name in (*folders, *files)):
            mode, content = path.lstat().st_mode, b""
            if stat.S_ISLNK(mode):
                content = os.fsencode(os.readlink(path))  # noqa: PTH115 (`Path` would normalize it)
            elif stat.S_ISREG(mode):
                content = path.read_bytes()
            found[str(path.relative_to(top))] = (mode, content)
    return found
