"""Time for timestamps, back-offs and flood waits. Tests pass a clock that skips the waiting."""

import asyncio
import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def tick(self, seconds: float) -> None:
        """The pause between two looks at the time. No clock skips it."""
        await asyncio.sleep(seconds)


def backoff(failures: int, *, first: float = 1, most: float = 30) -> float:
    """The wait after that many failures in a row."""
    return min(most, first * 2.0 ** min(failures - 1, 30))


def stamp(seconds: float) -> str:
    """Sortable UTC, in the form that SQLite's own date functions read and write."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]


def unstamp(text: str) -> float:
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
