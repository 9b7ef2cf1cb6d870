"""Warns conversations whose turns are changing files in the same git checkout at the same time.

A command does not report which files it changed. So a changed file is attributed to the turn that
had a step running when the file was written. While only one turn is open, git is never run.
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
from ..types.messages import Address
from ..utils.memos import Memos
from ..utils.tasks import Tasks
from ..workspace.git.types import GitError
from ..workspace.router import WorkspaceRouter

_EDIT, _COMMAND = "file_change", "command"
_LATE_S = 5  # the report of a step's start may arrive this long after its first write
_STEPS_KEPT = 200


@dataclass
class _Step:
    id: str
    is_edit: bool
    began: float  # on the real clock, because it is compared with files' modification times
    ended: float = inf


@dataclass(eq=False)
class _Turn:
    address: Address
    workspace: Path
    began: float = field(default_factory=time.time)
    steps: deque[_Step] = field(default_factory=lambda: deque(maxlen=_STEPS_KEPT))
    has_changed: bool = False


class ConflictTracker:
    """Follows the steps of all open turns. It warns a conversation once for each checkout."""

    def __init__(
        self, workspaces: WorkspaceRouter, outbox: Outbox, memos: Memos, tasks: Tasks
    ) -> None:
        self.idle = True  # False while git is being asked about the changes
        self._workspaces = workspaces
        self._outbox = outbox
        self._memos = memos
        self._tasks = tasks
        self._turns: dict[int, _Turn] = {}
        self._to_check: set[_Turn] = set()  # a turn stays here even if it ends first

    def turn_started(self, turn: int, address: Address, workspace: Path) -> None:
        self._turns[turn] = _Turn(address, workspace)
        self._check_soon()  # before the new turn can overwrite the others' changes

    def record_step(self, turn: int, event: WorkStep) -> None:
        """Note the start or the end of a step that can write files."""
        if event.kind not in (_EDIT, _COMMAND) or not (tracked := self._turns.get(turn)):
            return
        if not (step := next((step for step in tracked.steps if step.id == event.id), None)):
            tracked.steps.append(step := _Step(event.id, event.kind == _EDIT, time.time()))
        if event.ok is not None:
            step.ended = time.time()
            self._check_soon()

    def turn_ended(self, turn: int) -> None:
        self._turns.pop(turn, None)

    def _check_soon(self) -> None:
        if len(self._turns) > 1 and any(turn.steps for turn in self._turns.values()):
            self._to_check.update(self._turns.values())
            if self.idle:
                self.idle = False
                self._tasks.spawn(self._check())

    async def _check(self) -> None:
        """Group the turns by checkout, and check each checkout that more than one is using."""
        while self._to_check:
            due, self._to_check = self._to_check, set()
            tops: dict[tuple[str | None, Path], Path | None] = {}
            sharing = defaultdict(list)
            for turn in due:
                address, folder = turn.address, turn.workspace
                if (place := (self._workspaces.worker(address, folder), folder)) not in tops:
                    tops[place] = await self._workspaces.git(address, folder).top(folder)
                sharing[tops[place]].append(turn)
            for top, turns in sharing.items():
                if top and len(turns) > 1 and not all(self._was_warned(t, top) for t in turns):
                    with suppress(GitError):
                        await self._check_checkout(top, turns)
        self.idle = True

    async def _check_checkout(self, top: Path, turns: Sequence[_Turn]) -> None:
        for written in await self._workspaces.git(turns[0].address, top).change_times(top):
            if author := _author(written, turns):
                author.has_changed = True
        authors = [turn for turn in turns if turn.has_changed]
        if len({turn.address for turn in authors}) > 1:
            for turn in authors:
                if not self._was_warned(turn, top):
                    self._memos.set(_memo_key(turn, top), True)
                    self._outbox.mention(turn.address, notices.shared_checkout(top))

    def _was_warned(self, turn: _Turn, top: Path) -> bool:
        return bool(self._memos.get(_memo_key(turn, top)))


def _memo_key(turn: _Turn, top: Path) -> str:
    return f"shared checkout:{turn.address}:{top.as_uri()}"


def _author(written: float, turns: Sequence[_Turn]) -> _Turn | None:
    """Return the turn that wrote a file at that time, or None if that is uncertain.

    Among the steps that were running then, the one that ended first is taken. But a command is not
    blamed while another turn also had a step running.
    """
    near = [
        (step, turn)
        for turn in turns
        for step in turn.steps
        if max(turn.began, step.began - _LATE_S) <= written <= step.ended
    ]
    if not near:
        return None
    first, author = min(near, key=lambda pair: pair[0].ended)
    rivals = any(turn is not author and step.began <= written for step, turn in near)
    return author if first.is_edit or not rivals else None
