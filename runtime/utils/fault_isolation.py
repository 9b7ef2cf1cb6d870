"""Runs code that may raise or hang, such as a bot's own tool, without harm to its caller."""

import asyncio
import logging
import traceback
from collections.abc import Awaitable, Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from .clock import Clock

log = logging.getLogger(__name__)

T = TypeVar("T")

CLEANUP_S = 6  # When its caller is cancelled, the code has this long to clean up.


class IsolatedError(Exception):
    """The isolated code failed.

    The message says only how, such as "raised KeyError". The details may be secret, so they go only
    to the log.
    """


class TimedOut(IsolatedError):
    def __init__(self, timeout_s: float | None) -> None:
        super().__init__(f"did not finish within {timeout_s:g} s")


class Hang(Exception):
    """Carries the stack of code that timed out into the log."""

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
    """Run `work` in its own task with a timeout, and return its result.

    An error of an `expected` type is raised as it is. Any other failure is logged under the name
    `what`, and raised as `IsolatedError`.
    """

    async def attempt() -> tuple[T] | BaseException:
        try:
            return (await work(),)
        except (Exception, SystemExit) as error:
            return error

    # With a separate task, the caller can abandon even code that ignores its cancellation.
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
        await clock.wait(CLEANUP_S, finished)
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
    """Yield the frames in which a coroutine is suspended, outermost first."""
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame, frame.f_lineno
        coroutine = coroutine.cr_await
