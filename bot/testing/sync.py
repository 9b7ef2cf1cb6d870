"""Lets a test wait for something to happen without polling or sleeping."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

PATIENCE_S = 30.0  # The default timeout. Only a failing test waits this long.


class ChangeNotifier:
    """Wakes waiters when their conditions become true. Its owner calls `notify` on changes."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[Any], Callable[[], Any]] = {}

    def notify(self) -> None:
        """Check every waiter's condition, and wake the waiters whose condition is true."""
        for future, condition in self._waiters.items():
            try:
                if not future.done() and (value := condition()):
                    future.set_result(value)
            except Exception as error:
                future.set_exception(error)

    async def until(self, condition: Callable[[], T | None], timeout: float | None) -> T:
        """Wait until `condition` returns a true value, and return that value."""
        if value := condition():
            return value
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiters[future] = condition
        try:
            async with asyncio.timeout(timeout):
                return await future
        finally:
            del self._waiters[future]


class Gate:
    """Holds the model's response, or a call to Telegram, until the test opens it."""

    def __init__(self) -> None:
        self._reached = asyncio.Event()
        self._opened = asyncio.Event()

    async def reached(self, timeout: float = PATIENCE_S) -> None:
        """Wait until a response or call has arrived at the gate."""
        try:
            await asyncio.wait_for(self._reached.wait(), timeout)
        except TimeoutError:
            raise AssertionError(f"Nothing reached the gate in {timeout:g} s.") from None

    def open(self) -> None:
        """Let through whatever is waiting at the gate, and whatever arrives later."""
        self._opened.set()

    async def pass_through(self) -> None:
        """Wait here until the test opens the gate. The fake servers call this."""
        self._reached.set()
        await self._opened.wait()

    def __repr__(self) -> str:
        return "Gate()"
