"""Commits each input to the database, and only then passes it on to be routed."""

import asyncio
from collections.abc import Callable, Sequence

from .store.inbox import FULL
from .store.records import InboxItem
from .store.store import Store
from .types.messages import Inbound
from .utils.errors import InboxFull
from .utils.tasks import Tasks


class Inbox:
    """The entry point for all input. `recovered` is the input that the database held at start.

    Input for which `is_answered` is true has had its last word in advance, and is not stored.
    """

    def __init__(
        self,
        recovered: Sequence[InboxItem],
        add_timestamp: Callable[[Inbound], Inbound],
        is_answered: Callable[[Inbound], bool],
        store: Store,
        tasks: Tasks,
    ) -> None:
        self._add_timestamp = add_timestamp
        self._is_answered = is_answered
        self._store = store
        self._tasks = tasks
        self._newest_id = max((item.id for item in recovered), default=0)
        self._commits_under_way = 0

    def connect(self, route: Callable[[Sequence[InboxItem]], None]) -> None:
        """Set the function that receives each committed input, once and in order."""
        self._route = route

    @property
    def idle(self) -> bool:
        return not self._commits_under_way

    async def accept(self, inbounds: Sequence[Inbound]) -> None:
        """Commit the input, and route it along with any that was stored in another way.

        Raises `InboxFull` if there was no room for all of it.
        """
        unanswered = (inbound for inbound in inbounds if not self._is_answered(inbound))
        # The write is queued at once, so that it shares a commit with the caller's own writes.
        commit = self._store.accept([*map(self._add_timestamp, unanswered)], self._newest_id)
        # The task is shielded, because committed input must be routed even if the caller has gone.
        if error := await asyncio.shield(self._tasks.spawn(self._route_after(commit))):
            raise error

    def submit(self, inbound: Inbound) -> None:
        """Commit input that the engine itself makes, together with this step's other writes."""
        self._store.jobs.add_input(inbound, restored=False)
        self.poll()

    def poll(self) -> None:
        """Route the input that was written straight to the store, as soon as it is committed."""
        self._tasks.spawn(self._poll())

    async def _poll(self) -> None:
        if error := await self._route_after(self._store.accept([], self._newest_id)):
            raise error

    async def _route_after(
        self, commit: asyncio.Future[tuple[bool, list[InboxItem]]]
    ) -> Exception | None:
        """Return the error for `accept` to raise. If this task raised it, the bot would stop."""
        self._commits_under_way += 1
        try:
            had_room, items = await commit
        except Exception as error:
            return error
        finally:
            self._commits_under_way -= 1
        if items := [item for item in items if item.id > self._newest_id]:
            self._newest_id = items[-1].id
            self._route(items)
        return None if had_room else InboxFull(FULL)
