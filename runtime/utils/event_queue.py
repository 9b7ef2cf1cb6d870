"""A synchronous queue that handles events one at a time, each to completion.

An event is handled at once if no other is being handled, and otherwise straight after those before
it. So a handler is never re-entered, and everything that follows from one event happens in one step
of the event loop, which the store commits as a unit. An `asyncio.Queue` would take several steps.
"""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial, wraps
from typing import Concatenate, ParamSpec, Protocol, TypeVar

log = logging.getLogger(__name__)


class EventQueue:
    def __init__(self) -> None:
        self._pending: deque[Callable[[], None]] = deque()
        self._handling = False

    def post(self, handler: Callable[[], None]) -> None:
        """Call the handler now, or queue it if another event is being handled.

        If the handler is called now, its exception reaches the caller. The exception of a queued
        handler is only logged, because the code that posted it has already returned.
        """
        if self._handling:
            self._pending.append(handler)
            return
        self._handling = True
        try:
            handler()
        finally:
            while self._pending:
                try:
                    self._pending.popleft()()
                except Exception:
                    log.exception("A queued event could not be handled.")
            self._handling = False


class _HasEventQueue(Protocol):
    _events: EventQueue


Self = TypeVar("Self", bound=_HasEventQueue)
P = ParamSpec("P")


def queued(method: Callable[Concatenate[Self, P], None]) -> Callable[Concatenate[Self, P], None]:
    """Make each call of the method an event on the object's `_events` queue."""

    @wraps(method)
    def post(self: Self, /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._events.post(partial(method, self, *args, **kwargs))

    return post
