"""Shares a fixed number of slots among people, so that nobody can crowd the others out.

People are served in order of arrival, and each holds at most one slot. A person with several
requests goes to the back of the queue after each one.
"""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass


@dataclass(eq=False, slots=True)
class SlotRequest:
    person: str
    on_granted: Callable[[], object]
    granted: bool = False


class FairSlots:
    """`capacity` returns the number of slots."""

    def __init__(self, capacity: Callable[[], int]) -> None:
        self._capacity = capacity
        self._holders: dict[str, SlotRequest] = {}
        self._queue: OrderedDict[str, list[SlotRequest]] = OrderedDict()
        self._filling = False

    def request(self, person: str, on_granted: Callable[[], object]) -> SlotRequest:
        """Ask for a slot. `on_granted` is called when it is granted, which may be at once."""
        request = SlotRequest(person, on_granted)
        self._queue.setdefault(person, []).append(request)
        self._fill()
        return request

    def is_waiting(self, person: str) -> bool:
        return person in self._queue

    def release(self, request: SlotRequest) -> None:
        """Give up the request's slot, or its place in the queue."""
        if request.granted:
            del self._holders[request.person]
            self._fill()
            return
        self._queue[request.person].remove(request)
        if not self._queue[request.person]:
            del self._queue[request.person]

    @asynccontextmanager
    async def hold(self, person: str) -> AsyncIterator[None]:
        """Wait for a slot, and hold it for the duration of the block."""
        granted = asyncio.Event()
        request = self.request(person, granted.set)
        try:
            await granted.wait()
            yield
        finally:
            self.release(request)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Grant no slot during the block, and then all that are free, including new ones."""
        was_filling, self._filling = self._filling, True
        try:
            yield
        finally:
            self._filling = was_filling
            self._fill()

    def _fill(self) -> None:
        if self._filling:  # A callback may release its slot, which must not recurse down the queue.
            return
        self._filling = True
        try:
            while len(self._holders) < self._capacity() and (request := self._take_next()):
                request.granted, self._holders[request.person] = True, request
                request.on_granted()
        finally:
            self._filling = False

    def _take_next(self) -> SlotRequest | None:
        person = next((person for person in self._queue if person not in self._holders), None)
        if person is None:
            return None
        request, *later = self._queue.pop(person)
        if later:
            self._queue[person] = later
        return request
