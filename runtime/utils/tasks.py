"""Runs background tasks as a group that is cancelled together and reports its first failure."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from .clock import Clock


class Tasks:
    """A group of tasks. `failure` receives the first exception that any of them raises.

    Unlike `asyncio.TaskGroup`, it accepts work at any time. Work that is spawned after `close` is
    cancelled.
    """

    def __init__(self, clock: Clock | None = None) -> None:
        self._clock = clock or Clock()
        self._running: set[asyncio.Task[Any]] = set()
        self.failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._closed = False

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        if self._closed:
            task.cancel()
        return task

    def call_later(self, seconds: float, action: Callable[[], None]) -> asyncio.Task[Any]:
        async def wait() -> None:
            await self._clock.wait(seconds)
            action()

        return self.spawn(wait())

    async def close(self) -> None:
        self._closed = True
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self.failure.done():
            self.failure.set_exception(error)
