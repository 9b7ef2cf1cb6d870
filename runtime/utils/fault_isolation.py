"""Runs code that may raise or hang, such as a bot's own tool, so that the fault stays there."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from .clock import Clock

log = logging.getLogger(__name__)

T = TypeVar("T")

TIDY_S = 6  # when its caller is cancelled, the code has this long to clean up


class IsolatedError(Exception):
    """Says what the code did, such as "raised KeyError". The rest may be secret: the log has it."""


class TimedOut(IsolatedError):
    def __init__(self, timeout_s: float | None) -> None:
        super().__init__(f"did not finish within {timeout_s:g} s")


class Hang(Exception):
    def __init__(self, stack: str) -> None:
        super().__init__(f"it was waiting here:\n{stack.rstrip()}")


async def run_isolated(
    what: str,
    work: Callable[[], Awaitable[T]],
    timeout_s: float | None,
    clock: Clock,
    *,
    expected: tuple[type[Exception], ...] = (),
) -> T:
    """Return its result, or raise `IsolatedError` or one of the `expected` errors."""

    async def attempt() -> tuple[T] | BaseException:
        try:
            return (await work(),)
        except (Exception, SystemExit) as error:
            return error

    # In a task of its own, so that even code that swallows its cancellation is left behind.
    task, finished = asyncio.create_task(attempt()), asyncio.Event()
    task.add_done_callback(lambda _: finished.set())
    try:
        async with clock.timeout(timeout_s):
            await finished.wait()
    except TimeoutError:
        stack = "".join(traceback.StackSummary.extract(_frames(task.get_coro())).format())
        log.error("%s did not finish within %g s.", what, timeout_s, exc_info=Hang(stack))
        task.cancel()
        raise TimedOut(timeout_s) from None
    except asyncio.CancelledError:
        task.cancel()
        await clock.wait(TIDY_S, finished)
        raise
    if task.cancelled():
        log.error("%s was cancelled from within.", what)
        raise IsolatedError("was cancelled")
    if isinstance(outcome := task.result(), tuple):
        return outcome[0]
    if isinstance(outcome, expected):
        raise outcome
    log.error("%s raised.", what, exc_info=outcome)
    raise IsolatedError(f"raised {type(outcome).__name__}")


def _frames(coroutine: Any) -> Iterator[tuple[FrameType, int]]:
    """Where it waits, from the outermost call in."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
