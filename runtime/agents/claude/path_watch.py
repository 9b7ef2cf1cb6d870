"""Notices a link that a command swaps in while a file tool is being cleared to run.

Claude Code's file tools run outside the sandbox. Claude Code resolves a tool's path when it checks
permissions, and refuses to open a path that resolves differently later. Our hook resolves the path
before that. The two views are the same if no folder on the way has changed in between.
"""

import asyncio
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_TIMESTAMP_STEP_NS = 20_000_000  # A second change within this time may get the same timestamp.


@dataclass(frozen=True, slots=True)
class PathWatch:
    path: Path
    change_times: dict[Path, int]

    @classmethod
    async def begin(cls, path: Path, can_write: Callable[[Path], bool]) -> "PathWatch":
        """Start to watch the folders above a real path in which a command can write."""
        times = {folder: _change_time(folder) for folder in filter(can_write, path.parents)}
        if time.time_ns() - max(times.values(), default=0) < _TIMESTAMP_STEP_NS:
            await asyncio.sleep(_TIMESTAMP_STEP_NS / 1e9)
        return cls(path, times)

    def is_unchanged(self) -> bool:
        is_real = os.path.realpath(self.path) == str(self.path)
        return is_real and all(_change_time(p) == then for p, then in self.change_times.items())


def _change_time(folder: Path) -> int:
    try:
        return folder.lstat().st_ctime_ns
    except OSError:
        return 0
