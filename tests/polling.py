"""The one place where tests poll, for what sends no notification, such as another process."""

import asyncio
import inspect

POLL_INTERVAL_S = 0.01


async def eventually(condition, *, timeout=40):
    """Call `condition` until it returns a true value, and return that value.

    `condition` may be a plain or an async function. Prefer a `Gate` or `chat.until` where they fit.
    """
    __tracebackhide__ = True
    clock = asyncio.get_running_loop().time
    deadline = clock() + timeout
    while True:
        value = condition()
        if inspect.isawaitable(value):
            value = await asyncio.wait_for(value, timeout)
        if value:
            return value
        if clock() > deadline:
            raise AssertionError(f"The condition was still false after {timeout:g} s.")
        await asyncio.sleep(POLL_INTERVAL_S)


async def run_ready_tasks(rounds=1):
    """Let the event loop run the tasks that are ready, `rounds` times over. No time passes."""
    for _ in range(rounds):
        await asyncio.sleep(0)
