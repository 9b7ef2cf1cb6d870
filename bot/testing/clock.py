"""Provides the test clock, on which back-offs and flood waits take no real time."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from ..runtime.utils.clock import Clock, Timer

# The real delay before each jump, so that a retry loop cannot starve the other tasks.
_JUMP_DELAY_S = 0.002


class _Timer:
    """A timeout whose deadline the test can move or freeze."""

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
    """A clock that runs in real time, but makes `sleep` return almost at once.

    When a task sleeps, the time of day jumps to the earliest sleeper's deadline. Timers from
    `call_later` are timeouts on real work, so jumps do not affect them: use `elapse` for that. The
    `monotonic` argument must agree with the event loop's time.
    """

    def __init__(
        self,
        time_of_day: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
    ) -> None:
        self._time_of_day = time_of_day
        self._monotonic = monotonic
        self.slept: list[float] = []  # the duration of every `sleep`, in seconds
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
            self._schedule_jump()
            await future
        finally:
            self._sleepers.pop(future, None)

    async def sleep_between_polls(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._advanced.wait()

    def pause(self) -> None:
        """Stop skipping. A sleep now takes its real time, unless `advance` or `resume` ends it."""
        self._paused = True
        self._schedule_jump()

    def resume(self) -> None:
        """Start skipping sleeps again after `pause`."""
        self._paused = False
        self._schedule_jump()

    def advance(self, seconds: float) -> None:
        """Move the time of day. Moving it backwards does not lengthen any sleep."""
        self._skipped += seconds
        self._sleepers = {future: due + min(0, seconds) for future, due in self._sleepers.items()}
        self._advanced.set()
        self._advanced.clear()
        self._wake_sleepers()

    def elapse(self, seconds: float) -> None:
        """Move the time of day, and bring every running timeout that much closer to firing."""
        self._elapsed += seconds
        for timer in list(self._timers):
            timer.set(timer.when - seconds, self._frozen_at)
        self.advance(seconds)

    def freeze(self) -> None:
        """Stop timeouts from running in real time, so that only `elapse` can make one fire."""
        self._frozen_at = self._frozen_at or self._monotonic()
        self.elapse(0)

    def _schedule_jump(self) -> None:
        if self._timer:
            if not self._paused and self._timer.when() <= self._monotonic() + _JUMP_DELAY_S:
                return
            self._timer.cancel()
            self._timer = None
        if self._sleepers:
            wait = min(self._sleepers.values()) - self.now()
            delay = wait if self._paused else min(wait, _JUMP_DELAY_S)
            self._timer = asyncio.get_running_loop().call_later(delay, self._jump)

    def _jump(self) -> None:
        self._timer = None
        if self._sleepers and not self._paused:
            self._skipped += max(0, min(self._sleepers.values()) - self.now())
        self._wake_sleepers()

    def _wake_sleepers(self) -> None:
        for future, deadline in list(self._sleepers.items()):
            if deadline <= self.now():
                del self._sleepers[future]
                if not future.done():
                    future.set_result(None)
        self._schedule_jump()
