"""Holds a conversation's input until a turn can take it.

Besides a busy turn, three things make input wait: attachments that are still being downloaded, the
pause in which the rest of an album or a long paste may arrive, and the hourly rate limit on events
and jobs.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from .. import notices
from ..events.rate_limit import SourceRateLimiter
from ..store.inbox import rate_limit_key
from ..store.records import InboxItem
from ..turn.context import TurnServices
from ..types.messages import Address, Attachment, Kind
from ..workspace.attachments import Attachments, FileTooLarge
from .visitor_limits import VisitorLimits
from .visitor_slots import VisitorSlots

log = logging.getLogger(__name__)


class InputQueue:
    """The waiting input of one conversation. It calls `on_ready` whenever a wait has ended."""

    def __init__(
        self,
        address: Address,
        on_ready: Callable[[], None],
        attachments: Attachments,
        rate_limiter: SourceRateLimiter,
        visitors: VisitorLimits,
        slots: VisitorSlots,
        services: TurnServices,
    ) -> None:
        self._address = address
        self._on_ready = on_ready
        self._attachments = attachments
        self._rate_limiter = rate_limiter
        self._visitors = visitors
        self._slots = slots
        self._services = services
        self._tasks = services.tasks
        self._items: list[InboxItem] = []
        self._downloads: dict[int, asyncio.Task[None]] = {}  # by inbox id
        self._gather_timer: asyncio.Task[None] | None = None
        self._limited_sources: set[str] = set()

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[InboxItem]:
        return iter(self._items)

    @property
    def incomplete(self) -> bool:
        """Whether attachments are being downloaded, or more of an album or a paste may arrive."""
        return bool(self._downloads or self._gather_timer)

    @property
    def has_ready_input(self) -> bool:
        """Whether any input is waiting that the rate limit does not hold."""
        return not all(map(self._is_rate_limited, self._items))

    @property
    def message_count(self) -> int:
        return sum(item.inbound.kind is Kind.MESSAGE for item in self._items)

    @property
    def ends_in_a_message(self) -> bool:
        return bool(self._items) and self._items[-1].inbound.kind is Kind.MESSAGE

    @property
    def continuation(self) -> InboxItem | None:
        """The oldest message, if it continues one that has already left the queue."""
        messages = (item for item in self._items if item.inbound.kind is Kind.MESSAGE)
        oldest = next((item for item in messages if not item.inbound.queued), None)
        return oldest if oldest and oldest.inbound.continues else None

    def join_to_queued_text(self, item: InboxItem) -> None:
        """Let a message share the turn of queued text, if it is the rest of that paste or album."""
        inbound = item.inbound
        if inbound.kind is not Kind.MESSAGE or inbound.queued or not self._items:
            return
        last = self._items[-1].inbound
        pause_s = (item.received_at or 0) - (self._items[-1].received_at or 0)
        if last.queued and last.person == inbound.person and pause_s < last.gather_s:
            item.inbound = replace(inbound, queued=True, continues=True, planning=last.planning)
            self._services.store.save_item(item)

    def with_its_rest(self, first: InboxItem) -> list[InboxItem]:
        """Return queued text together with the messages that were joined to it."""
        later = self._items[self._items.index(first) + 1 :]
        return [first, *takewhile(is_rest_of_queued_text, later)]

    def has_input_before(self, inbox_id: int) -> bool:
        """Return whether older input is waiting, not counting input held by the rate limit."""
        return any(item.id < inbox_id and not self._is_rate_limited(item) for item in self._items)

    def add(self, item: InboxItem, workspace: Path) -> None:
        """Append the input, and start to download its attachments into the workspace."""
        inbound = item.inbound
        self._items.append(item)
        if inbound.kind is Kind.MESSAGE:
            self._gather_for(inbound.gather_s)
        if any(not (attachment.path or attachment.problem) for attachment in inbound.attachments):
            self._downloads[item.id] = self._tasks.spawn(self._download(item, workspace))

    def clear(self) -> list[InboxItem]:
        """Remove and return all input. A rate limit that is met afterwards counts as new."""
        self._limited_sources.clear()
        return self.remove(lambda item: True)

    def put_back(self, items: Iterable[InboxItem]) -> None:
        """Return the input that a turn did not answer to its place in the order of arrival."""
        self._items = sorted([*items, *self._items], key=lambda item: item.id)

    def take(
        self, max_chars: int, fits: Callable[[InboxItem], bool], joining: Sequence[InboxItem] = ()
    ) -> list[InboxItem]:
        """Remove and return the oldest items, until they reach `max_chars` or one does not fit.

        `joining` is the input of the running turn that the items would join, if there is one.
        """
        taken: list[InboxItem] = []
        kept: list[InboxItem] = []
        room = max_chars
        for item in self._items:
            if room > 0 and (
                self._is_rate_limited(item) or not _may_share_turn(item, joining, taken)
            ):
                kept.append(item)
            elif room > 0 and fits(item):
                taken.append(item)
                room -= len(self._services.prompts.input(item).text)
            else:
                kept.append(item)
                room = 0
        self._items = kept
        for source in filter(None, {_limited_source(item) for item in taken}):
            self._rate_limiter.count(source)
        return taken

    def remove(self, matches: Callable[[InboxItem], bool]) -> list[InboxItem]:
        """Remove and return the matching items, and cancel their downloads."""
        removed = [item for item in self._items if matches(item)]
        self._items = [item for item in self._items if item not in removed]
        for item in removed:
            if download := self._downloads.pop(item.id, None):
                download.cancel()
        if not self.message_count:
            self._gather_for(0)
        return removed

    def _is_rate_limited(self, item: InboxItem) -> bool:
        """Return whether the item's source is at its hourly limit. If so, wait for that to end."""
        if not (source := _limited_source(item)):
            return False
        if source not in self._limited_sources and self._rate_limiter.wait_s(source):
            self._limited_sources.add(source)
            self._tasks.spawn(self._wait_for_capacity(source))
            if self._rate_limiter.should_notify(self._address, source):
                limit = self._rate_limiter.per_hour
                notice = (
                    notices.jobs_rate_limited(limit)
                    if item.inbound.job
                    else notices.events_rate_limited(source, limit)
                )
                self._services.outbox.mention(self._address, notice)
        return source in self._limited_sources

    async def _wait_for_capacity(self, source: str) -> None:
        await self._rate_limiter.wait_for_capacity(source)
        self._limited_sources.discard(source)
        self._on_ready()

    def _gather_for(self, seconds: float) -> None:
        """Restart the pause in which more of an album or a paste may arrive. Zero ends it."""
        if self._gather_timer:
            self._gather_timer.cancel()
        self._gather_timer = self._tasks.call_later(seconds, self._gathered) if seconds else None

    def _gathered(self) -> None:
        self._gather_timer = None
        self._on_ready()

    async def _download(self, item: InboxItem, workspace: Path) -> None:
        try:
            async with self._slots.download(self._address):
                item.inbound = replace(item.inbound, attachments=await self._fetch(item, workspace))
            self._services.store.save_item(item)
        except FileTooLarge:
            self._items.remove(item)
            self._visitors.refuse_file(item)
        except Exception:
            log.exception(
                "Could not prepare the attachments.", extra={"conversation": self._address}
            )
            self._items.remove(item)
            self._services.outbox.reply([item], notices.BUG)
        del self._downloads[item.id]
        self._on_ready()

    async def _fetch(self, item: InboxItem, workspace: Path) -> tuple[Attachment, ...]:
        """Return the input's downloaded attachments, and show the typing indicator meanwhile."""
        status, max_bytes = self._services.status, self._visitors.file_bytes(item)
        addressed = item.inbound.addressed
        typing = self._tasks.spawn(status.keep_typing(self._address)) if addressed else None
        try:
            return await self._attachments.fetch(item.inbound, workspace, item.id, max_bytes)
        finally:
            if typing:
                typing.cancel()


def is_rest_of_queued_text(item: InboxItem) -> bool:
    return item.inbound.queued and item.inbound.continues


def _limited_source(item: InboxItem) -> str | None:
    """Return the rate limit that the item counts against. It counts only for its first turn."""
    return None if item.handed else rate_limit_key(item.inbound)


def _may_share_turn(
    item: InboxItem, running: Sequence[InboxItem], taken: Sequence[InboxItem]
) -> bool:
    """Return whether the item may be in one turn with the `running` and the `taken` input.

    A job opens a turn of its own. But a reminder joins a running turn of the same person, so that
    a long turn does not make it late. An event that the rate limit has held never joins the turn of
    later input, because the keys of a turn's tool calls are made from its oldest input. Queued text
    stays behind without holding up the messages that steer the running turn.
    """
    inbound = item.inbound
    if running:
        if item.id < running[0].id or inbound.queued:
            return False
        same_person = (other.inbound.person == inbound.person for other in (*running, *taken))
        return inbound.kind is not Kind.JOB or (inbound.addressed and all(same_person))
    return not taken or Kind.JOB not in (inbound.kind, taken[0].inbound.kind)
