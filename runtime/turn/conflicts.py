"""What turns do to their checkouts: what a commit would take, and two turns in each other's way.

A command does not say what it changed. So a changed file is put down to the turn whose step was
running when the file was written. A turn that works alone costs no git.
"""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from .. import notices
from ..outbox.outbox import Outbox
from ..types.agent import WorkStep
from ..types.messages import Address, Send
from ..utils.memos import Memos
from ..utils.tasks import Tasks
from ..workspace.git.types import GitError
from ..workspace.router import WorkspaceRouter

_EDIT, _COMMAND = "file_change", "command"
_LATE_S = 5  # the news of a step's start may come this long after its first write
_STEPS_KEPT = 200


@dataclass
class _Step:
    id: str
    is_edit: bool
    began: float  # on the machine's clock, as a file's times are
    ended: float = inf


@dataclass(eq=False)
class _Turn:
    address: Address
    workspace: Path
    began: float = field(default_factory=time.time)
    steps: deque[_Step] = field(default_factory=lambda: deque(maxlen=_STEPS_KEPT))
    has_changed: bool = False


class ConflictTracker:
    def __init__(
        self, machines: WorkspaceRouter, outbox: Outbox, memos: Memos, tasks: Tasks
    ) -> None:
        self.idle = True  # False while git is being asked about the changes
        self._machines = machines
        self._outbox = outbox
        self._memos = memos
        self._tasks = tasks
        self._turns: dict[int, _Turn] = {}
        self._due: set[_Turn] = set()  # they stay here, should they end before the next look

    def turn_started(self, turn: int, address: Address, workspace: Path) -> None:
        self._turns[turn] = _Turn(address, workspace)
        self._look_soon()  # before it can write over what the others changed

    def record_step(self, turn: int, news: WorkStep) -> None:
        if news.kind not in (_EDIT, _COMMAND) or not (found := self._turns.get(turn)):
            return
        if not (step := next((each for each in found.steps if each.id == news.id), None)):
            found.steps.append(step := _Step(news.id, news.kind == _EDIT, time.time()))
        if news.ok is not None:
            step.ended = time.time()
            self._look_soon()

    def turn_ended(self, turn: int) -> None:
        self._turns.pop(turn, None)

    def _look_soon(self) -> None:
        if len(self._turns) > 1 and any(each.steps for each in self._turns.values()):
            self._due.update(self._turns.values())
            if self.idle:
                self.idle = False
                self._tasks.spawn(self._look())

    async def _look(self) -> None:
        while self._due:
            due, self._due = self._due, set()
            tops: dict[tuple[str | None, Path], Path | None] = {}
            sharing = defaultdict(list)
            for turn in due:
                address, folder = turn.address, turn.workspace
                if (place := (self._machines.worker(address, folder), folder)) not in tops:
                    tops[place] = await self._machines.git(address, folder).top(folder)
                sharing[tops[place]].append(turn)
            for top, turns in sharing.items():
                if top and len(turns) > 1 and not all(self._was_told(e, top) for e in turns):
                    with suppress(GitError):
                        await self._look_at(top, turns)
        self.idle = True

    async def _look_at(self, top: Path, turns: Sequence[_Turn]) -> None:
        for written in await self._machines.git(turns[0].address, top).change_times(top):
            if author := _author(written, turns):
                author.has_changed = True
        authors = [each for each in turns if each.has_changed]
        if len({each.address for each in authors}) > 1:
            for turn in authors:
                if not self._was_told(turn, top):
                    self._memos.set(_memo(turn, top), True)
                    self._outbox.notify(turn.address, Send(notices.shared_checkout(top)))

    def _was_told(self, turn: _Turn, top: Path) -> bool:
        return bool(self._memos.get(_memo(turn, top)))


def _memo(turn: _Turn, top: Path) -> str:
    return f"shared checkout:{turn.address}:{top.as_uri()}"


def _author(written: float, turns: Sequence[_Turn]) -> _Turn | None:
    """Whose step ended first after that. None if it may as well be another turn's command."""
    near = [
        (step, turn)
        for turn in turns
        for step in turn.steps
        if max(turn.began, step.began - _LATE_S) <= written <= step.ended
    ]
    if not near:
        return None
    first, author = min(near, key=lambda each: each[0].ended)
    rivals = any(turn is not author and step.began <= written for step, turn in near)
    return author if first.is_edit or not rivals else None
