"""A clock on which back-offs and flood waits take no real time."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from ..runtime.utils.clock import Clock, Timer

_BREATH_S = 0.002  # before each jump, so that a retry loop cannot starve everything else


class _Timer:
    def __init__(self, action: Callable[[], object], running: set["_Timer"]) -> None:
        self._action = action
        self._running = running
        self._handle: asyncio.TimerHandle | None = None

    def set(self, when: float, frozen_at: float | None) -> None:
        self.cancel()
        self.when = when
        due = frozen_at is None or when <= frozen_at
        self._handle = asyncio.get_running_loop().call_at(when, self._fire) if due else None
        self._running.add(self)

    def cancel(self) -> None:
        self._running.discard(self)
        if self._handle:
            self._handle.cancel()

    def _fire(self) -> None:
        self._running.discard(self)
        self._action()


class SkippingClock(Clock):
    """Runs at the real pace, and jumps ahead to the first sleeper's deadline.

    Timers watch real work, so no jump moves them. `elapse` does.
    `monotonic` must agree with the event loop's own time.
    """

    def __init__(
        self,
        time_of_day: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._time_of_day = time_of_day
        self._monotonic = monotonic
        self.slept: list[float] = []  # every wait that was asked for, in seconds
        self._skipped = 0.0
        self._elapsed = 0.0
        self._timers: set[_Timer] = set()
        self._frozen_at: float | None = None
        self._paused = False
        self._advanced = asyncio.Event()
        self._sleepers: dict[asyncio.Future[None], float] = {}
        self._timer: asyncio.TimerHandle | None = None

    def now(self) -> float:
        return self._time_of_day() + self._skipped

    def monotonic(self) -> float:
        return (self._frozen_at or self._monotonic()) + self._elapsed

    def call_later(self, seconds: float, action: Callable[[], object]) -> Timer:
        timer = _Timer(action, self._timers)
        now = self._frozen_at or asyncio.get_running_loop().time()
        timer.set(now + seconds, self._frozen_at)
        return timer

    async def sleep(self, seconds: float) -> None:
        self.slept.append(seconds)
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._sleepers[future] = self.now() + seconds
        try:
            self._plan()
            await future
        finally:
            self._sleepers.pop(future, None)

    async def poll_interval(self, seconds: float) -> None:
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
        """Moves the time of day. Set back, it makes no wait longer."""
        self._skipped += seconds
        self._sleepers = {each: due + min(0, seconds) for each, due in self._sleepers.items()}
        self._advanced.set()
        self._advanced.clear()
        self._wake()

    def elapse(self, seconds: float) -> None:
        """As `advance`, and the timeouts that are running lose that time too."""
        self._elapsed += seconds
        for timer in list(self._timers):
            timer.set(timer.when - seconds, self._frozen_at)
        self.advance(seconds)

    def freeze(self) -> None:
        """From now on only `elapse` runs a timer down, however slow the machine is."""
        self._frozen_at = self._frozen_at or self._monotonic()
        self.elapse(0)

    def _plan(self) -> None:
        if self._timer:
            if not self._paused and self._timer.when() <= self._monotonic() + _BREATH_S:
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
