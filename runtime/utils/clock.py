"""Provides the clock that all waits and timestamps use, and converts times to and from text.

Tests substitute a clock that skips back-offs and can make a timeout pass at once.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> object: ...


class Clock:
    def now(self) -> float:
        """Return the wall-clock time, which can jump."""
        return time.time()

    def monotonic(self) -> float:
        """Return the monotonic time, by which timers run."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        """Sleep through a back-off or a flood wait, during which nothing else is expected."""
        await asyncio.sleep(seconds)

    async def sleep_between_polls(self, seconds: float) -> None:
        """Sleep between two checks of the time. Unlike `sleep`, tests do not skip this."""
        await asyncio.sleep(seconds)

    def call_later(self, seconds: float, action: Callable[[], object]) -> Timer:
        """Start a timer that runs alongside real work. `timeout` and `wait` are built on it."""
        return asyncio.get_running_loop().call_later(seconds, action)

    @asynccontextmanager
    async def timeout(self, seconds: float | None) -> AsyncIterator[None]:
        """Limit the time of a block like `asyncio.timeout`, but by this clock."""
        async with asyncio.timeout(None) as limit:
            timer = (
                None if seconds is None else self.call_later(seconds, lambda: limit.reschedule(0))
            )
            try:
                yield
            finally:
                if timer:
                    timer.cancel()

    async def wait(self, seconds: float | None, event: asyncio.Event | None = None) -> bool:
        """Wait until the event is set or the time is up, and return whether the event was set."""
        event = event or asyncio.Event()
        with suppress(TimeoutError):
            async with self.timeout(seconds):
                await event.wait()
        return event.is_set()


def backoff(failures: int, *, first: float = 1, maximum: float = 30) -> float:
    """Return the exponential delay in seconds after this many consecutive failures."""
    return min(maximum, first * 2.0 ** min(failures - 1, 30))


def to_timestamp(seconds: float) -> str:
    """Format a time as sortable UTC text, which SQLite's date functions also understand."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]


def from_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
