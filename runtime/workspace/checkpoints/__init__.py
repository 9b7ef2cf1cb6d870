"""Keeps a checkpoint of the workspace for each turn, so that the turn can be undone.

The machine that has a workspace scans it before each run, around each step and at the end
(`scan.py`). A scan stores the content of every file that has changed. When the run ends,
`recording.py` picks out its own changes, and `journal.py` adds them to the conversation's history.
An undo writes back the earlier version of each path that nobody has changed since (`restore.py`).
"""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...utils import limits
from ...utils.clock import Clock
from ...utils.home import Home
from ...utils.secrets import scrub
from ..policy import Policy
from . import patch
from .journal import Journal, describe
from .objects import digest_of
from .recording import Recording
from .types import CheckpointError, Restored, TurnDiff

log = logging.getLogger(__name__)

T = TypeVar("T")

PRUNE_EVERY_S = 3600
RUN_END_S = 20  # how long a command waits for a run that has had its last word to end
HEAD_START_S = 0.05
_MAX_CONCURRENT = 3  # Each takes one of the event loop's few threads.


@dataclass
class _Workspace:
    journal: Journal
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Checkpoints:
    """The async interface to the checkpoints on this machine. Commands raise `CheckpointError`."""

    def __init__(self, home: Home, policy: Callable[[], Policy], clock: Clock) -> None:
        self._home = home
        self._policy = policy
        self._clock = clock
        self._workspaces: dict[str, _Workspace] = {}  # by the name of the journal's folder
        self._runs: dict[Recording, asyncio.Event] = {}  # set once the run is in its history
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT)

    @property
    def idle(self) -> bool:
        """Whether every run that has begun is in its history."""
        return not self._runs

    # Runs

    @asynccontextmanager
    async def record(
        self, workspace: Path, recording: Recording, under_way: asyncio.Event | None = None
    ) -> AsyncIterator[None]:
        """Make a checkpoint, and when the block ends, keep the changes of the run.

        If the checkpoint fails, the block still runs, and `recording.problem` says why. The
        scan would slow the start of an agent that is already starting, so it waits a moment for the
        agent to be `under_way`.
        """
        asked_at, name = time.time(), _name(workspace)
        self._runs[recording] = finished = asyncio.Event()
        try:
            if under_way:
                await self._clock.wait(HEAD_START_S, under_way)
            await self._call(name, lambda journal: journal.begin(workspace, recording, asked_at))
            yield
            await self._call(name, lambda journal: journal.end(workspace, recording))
        except CheckpointError as error:
            log.warning("The changes of a turn in %s could not be saved. %s", workspace, error)
        finally:
            self._workspace(name).journal.abandon(recording)
            del self._runs[recording]
            finished.set()

    async def scan(self, workspace: Path) -> None:
        """Look for changes during a run. If that fails, the next scan finds them."""
        with suppress(CheckpointError):
            await self._call(_name(workspace), lambda journal: journal.scan(workspace))

    def touch(self, workspace: Path, recording: Recording) -> None:
        """Note that a run is still alive, in case the process is killed."""
        self._workspace(_name(workspace)).journal.touch(recording)

    # Commands

    async def restore(
        self, workspace: Path, conversation: str, request: str, *, redo: bool
    ) -> Restored | None:
        """Undo or redo one turn, if there is one. A repeated `request` changes nothing."""
        await self._wait_for_runs(conversation)
        return await self._call(
            _name(workspace),
            lambda journal: journal.restore(workspace, conversation, request, redo=redo),
        )

    async def last_diff(self, workspace: Path, conversation: str) -> TurnDiff | None:
        """Return the changes of the turn that an undo would take back, if there is one."""

        def read(journal: Journal) -> TurnDiff | None:
            if not (history := journal.current_history(workspace, conversation)).done:
                return None
            turn = history.done[-1]
            changes = patch.read(turn, workspace, journal.objects, self._policy(), self._home.git)
            return TurnDiff(scrub(turn.title), changes, turn.problem, history.has_earlier_part)

        await self._wait_for_runs(conversation)
        return await self._call(_name(workspace), read)

    # Deleting

    async def forget(self, conversations: Collection[str]) -> None:
        """Delete the checkpoints of these conversations, in every workspace."""
        for conversation in conversations:
            await self._wait_for_runs(conversation)
        for folder in sorted(self._home.checkpoints.glob("*")):
            await self._call(folder.name, lambda journal: journal.forget(conversations))

    async def prune_loop(self, retention_days: float | None = None) -> None:
        """Delete old checkpoints every hour. They never outlast the turns in the database."""
        days = min(limits.CHECKPOINT_DAYS, retention_days or limits.CHECKPOINT_DAYS)
        while True:
            prune = partial(Journal.prune, before=time.time() - days * 86_400)
            for folder in sorted(self._home.checkpoints.glob("*")):
                try:
                    await self._call(folder.name, prune)
                except CheckpointError as error:
                    log.warning("Removing old checkpoints failed, and will be retried: %s", error)
            await self._clock.wait(PRUNE_EVERY_S)

    async def _wait_for_runs(self, conversation: str) -> None:
        for recording, finished in [*self._runs.items()]:
            is_ours = recording.conversation == conversation
            if is_ours and not await self._clock.wait(RUN_END_S, finished):
                raise CheckpointError("The last turn's checkpoint is not ready. Try again shortly.")

    def _workspace(self, name: str) -> _Workspace:
        if name not in self._workspaces:
            journal = Journal(self._home.checkpoints / name, self._home.git, self._policy)
            self._workspaces[name] = _Workspace(journal)
        return self._workspaces[name]

    async def _call(self, name: str, work: Callable[[Journal], T]) -> T:
        """Call `work` in a thread. If this is cancelled, the journal stays locked until it ends."""
        workspace = self._workspace(name)
        async with workspace.lock, self._slots:
            workspace.journal.stopping.clear()
            result = asyncio.get_running_loop().run_in_executor(None, work, workspace.journal)
            try:
                return await asyncio.shield(result)
            except asyncio.CancelledError:
                workspace.journal.stopping.set()
                await asyncio.gather(result, return_exceptions=True)
                raise
            except OSError as error:
                raise CheckpointError(describe(error)) from None


def _name(workspace: Path) -> str:
    return digest_of(os.fsencode(workspace))
