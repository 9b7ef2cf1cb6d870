"""A clock on which back-offs and flood waits take no real time."""

import asyncio
import time
from contextlib import suppress

from runtime.support.clock import Clock

_BREATH_S = 0.002  # before each jump, so that a retry loop cannot starve everything else


class SkippingClock(Clock):
    """Runs at the real pace, and jumps ahead to the first sleeper's deadline."""

    def __init__(self) -> None:
        self.slept: list[float] = []  # every wait that was asked for, in seconds
        self._skipped = 0.0
        self._paused = False
        self._advanced = asyncio.Event()
        self._sleepers: dict[asyncio.Future[None], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        return time.time() + self._skipped

    async def sleep(self, seconds: float) -> None:
        self.slept.append(seconds)
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._sleepers[future] = self.now() + seconds
        try:
            self._plan()
            await future
        finally:
            self._sleepers.pop(future, None)

    async def tick(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._advanced.wait()

    def pause(self) -> None:
        """Stop skipping: a wait now takes its real time, or lasts until `advance` or `resume`."""
        self._paused = True
        self._plan()

    def resume(self) -> None:
        self._paused = False
        self._plan()

    def advance(self, seconds: float) -> None:
        self._skipped += seconds
        self._advanced.set()
        self._advanced.clear()
        self._wake()

    def _plan(self) -> None:
        if self._timer:
            if not self._paused and self._timer.when() <= time.monotonic() + _BREATH_S:
                return
            self._timer.cancel()
            self._timer = None
        if self._sleepers:
            wait = min(self._sleepers.values()) - self.now()
            delay = wait if self._paused else min(wait, _BREATH_S)
            self._timer = asyncio.get_running_loop().call_later(delay, self._jump)

    def _jump(self) -> None:
        self._timer = None
        if self._sleepers and not self._paused:
            self._skipped += max(0, min(self._sleepers.values()) - self.now())
        self._wake()

    def _wake(self) -> None:
        for future, deadline in list(self._sleepers.items()):
            if deadline <= self.now():
                del self._sleepers[future]
                if not future.done():
                    future.set_result(None)
        self._plan()
