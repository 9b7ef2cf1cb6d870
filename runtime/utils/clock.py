"""The one clock. Tests pass another, which skips back-offs and can make a timeout pass at once."""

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
        """The time of day, which can jump."""
        return time.time()

    def monotonic(self) -> float:
        """The seconds that timers count."""
        return time.monotonic()

    async def sleep(self, seconds: float) -> None:
        """A back-off or a flood wait: nothing is expected to happen meanwhile."""
        await asyncio.sleep(seconds)

    async def poll_interval(self, seconds: float) -> None:
        """The pause between two looks at the time of day."""
        await asyncio.sleep(seconds)

    def call_later(self, seconds: float, action: Callable[[], object]) -> Timer:
        """A timer, which runs while real work goes on. All the waits below are built on it."""
        return asyncio.get_running_loop().call_later(seconds, action)

    @asynccontextmanager
    async def timeout(self, seconds: float | None) -> AsyncIterator[None]:
        """As `asyncio.timeout`."""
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
        """Until the time is up or the event is set. Says whether it was set."""
        event = event or asyncio.Event()
        with suppress(TimeoutError):
            async with self.timeout(seconds):
                await event.wait()
        return event.is_set()


def backoff(failures: int, *, first: float = 1, maximum: float = 30) -> float:
    """The wait after that many failures in a row."""
    return min(maximum, first * 2.0 ** min(failures - 1, 30))


def to_timestamp(seconds: float) -> str:
    """Sortable UTC, in the form that SQLite's own date functions read and write."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]


def from_timestamp(text: str) -> float:
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()
