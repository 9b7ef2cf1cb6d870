"""Holds back a Codex turn's commands and edits until the workspace's checkpoint is up to date.

The `PreToolUse` hook of `release_hook.py` waits while the turn's flag file is not empty. The
`PreModelRequest` hook fills that file, so the first write of every response waits. Codex reports
that the hook has started, and the gate empties the file once the workspace has been scanned.

A turn's id is known only after the turn has begun. Until then, the hook waits for as long as the
thread's flag file exists.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from ...utils.tasks import Tasks
from ..run_context import Line
from . import methods
from .release_hook import ReleaseHook, is_before_a_write


class WriteGate:
    """The flag files of one run. A full disk makes them fail, and the scan fails then too."""

    def __init__(self, hook: ReleaseHook, line: Line, tasks: Tasks) -> None:
        self._hook = hook
        self._line = line
        self._tasks = tasks
        self._flag: Path | None = None  # the thread's at first, and then the turn's
        self._hooks_running = 0
        self._asking: asyncio.Task[None] | None = None

    def hold_thread(self, thread: str) -> bool:
        """Hold back the writes of the thread's next turn. Return False if that has failed."""
        self.close()
        self._flag = self._hook.write_flag(thread)
        with suppress(OSError):
            self._flag.touch()
        return self._flag.exists()

    def hold_turn(self, turn: str) -> None:
        """Move the hold from the thread to its turn, which the thread's sub-agents do not share."""
        if self._flag:
            with suppress(OSError):
                self._hook.write_flag(turn).write_text("\n")
            self.close()
            self._flag = self._hook.write_flag(turn)

    def on_hook(self, event: methods.HookStarted | methods.HookCompleted) -> None:
        if is_before_a_write(event):
            self._hooks_running += 1 if isinstance(event, methods.HookStarted) else -1
        with suppress(OSError):
            if self._hooks_running and self._flag and self._flag.stat().st_size:
                self._asking = self._asking or self._tasks.spawn(self._let_through(self._flag))

    def close(self) -> None:
        if self._asking:
            self._asking.cancel()
        if self._flag:
            with suppress(OSError):
                self._flag.unlink()
        self._flag, self._asking, self._hooks_running = None, None, 0

    async def _let_through(self, flag: Path) -> None:
        await self._line.before_write()
        if not self._line.aborted:  # The interrupt ends the hook, and its tool never runs.
            self._asking = None
            with suppress(OSError):
                flag.write_text("")
