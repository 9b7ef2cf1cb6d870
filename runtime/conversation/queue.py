"""One conversation's input that no turn has yet, and what holds it back."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .. import notices
from ..events.rate_limit import SourceRateLimiter
from ..outbox.outbox import Outbox
from ..outbox.status import StatusIndicator
from ..prompting.builder import PromptBuilder
from ..store.inbox import rate_limit_key
from ..store.records import InboxItem
from ..store.store import Store
from ..types.messages import Address, Kind, Media, Send
from ..utils import limits
from ..utils.tasks import Tasks
from ..workspace.attachments import Attachments

log = logging.getLogger(__name__)


class InputQueue:
    """`ready` is called when something that held input back has passed."""

    def __init__(
        self,
        address: Address,
        ready: Callable[[], None],
        *,
        attachments: Attachments,
        briefing: PromptBuilder,
        cap: SourceRateLimiter,
        outbox: Outbox,
        presence: StatusIndicator,
        store: Store,
        tasks: Tasks,
    ) -> None:
        self._address = address
        self._ready = ready
        self._attachments = attachments
        self._briefing = briefing
        self._cap = cap
        self._outbox = outbox
        self._presence = presence
        self._store = store
        self._tasks = tasks
        self._items: list[InboxItem] = []
        self._fetching: dict[int, asyncio.Task[None]] = {}
        self._gathering: asyncio.Task[None] | None = None
        self._capped: set[str] = set()

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[InboxItem]:
        return iter(self._items)

    @property
    def held(self) -> bool:
        """Attachments are being fetched, or more of an album or a long paste may come."""
        return bool(self._fetching or self._gathering)

    @property
    def messages(self) -> int:
        return sum(item.inbound.kind is Kind.MESSAGE for item in self._items)

    @property
    def ends_in_a_message(self) -> bool:
        return bool(self._items) and self._items[-1].inbound.kind is Kind.MESSAGE

    @property
    def rest(self) -> InboxItem | None:
        """The oldest message, if it was sent in one go with one that no longer waits."""
        oldest = next((item for item in self._items if item.inbound.kind is Kind.MESSAGE), None)
        return oldest if oldest and oldest.inbound.continues else None

    def any_before(self, inbox_id: int) -> bool:
        """Whether older input could go now."""
        return any(item.id < inbox_id and not self._is_capped(item) for item in self._items)

    def refusal(self, message: InboxItem) -> str | None:
        """The notice for a message that no turn could take."""
        inbound = message.inbound
        only_voice = not inbound.text and {e.media for e in inbound.attachments} == {Media.VOICE}
        if only_voice and inbound.addressed and not self._attachments.voice:
            return notices.NO_TRANSCRIBER
        too_long = len(inbound.text) > limits.MESSAGE_CHARS
        return notices.TOO_LONG if too_long or self._chars(message) > limits.MESSAGE_CHARS else None

    def add(self, item: InboxItem, workspace: Path) -> None:
        """`workspace` is where its attachments go."""
        inbound = item.inbound
        self._items.append(item)
        if inbound.kind is Kind.MESSAGE:
            self._gather(inbound.gather_s)
        if any(not (each.path or each.problem) for each in inbound.attachments):
            fetch = self._fetching[item.id] = self._tasks.spawn(self._fetch(item, workspace))
            if inbound.addressed:
                typing = self._tasks.spawn(self._presence.keep_typing(self._address))
                fetch.add_done_callback(lambda _: typing.cancel())

    def put_back(self, items: Iterable[InboxItem]) -> None:
        self._items[:0] = items

    def take(
        self, room: int, fits: Callable[[InboxItem], bool], beside: Sequence[InboxItem] = ()
    ) -> list[InboxItem]:
        """The oldest, until they fill that many characters or one does not fit.

        `beside` is the input of the turn that they would join.
        """
        taken: list[InboxItem] = []
        kept: list[InboxItem] = []
        for item in self._items:
            if room > 0 and (self._is_capped(item) or not _may_join(item, beside, taken)):
                kept.append(item)
            elif room > 0 and fits(item):
                taken.append(item)
                room -= self._chars(item)
            else:
                kept.append(item)
                room = 0
        self._items = kept
        for source in filter(None, {_counted_as(item) for item in taken}):
            self._cap.count(source)
        return taken

    def withdraw(self, which: Callable[[InboxItem], bool]) -> list[InboxItem]:
        gone = [item for item in self._items if which(item)]
        self._items = [item for item in self._items if item not in gone]
        for item in gone:
            if fetch := self._fetching.pop(item.id, None):
                fetch.cancel()
        if not self.messages:
            self._gather(0)
        return gone

    def holds(self, job: int) -> bool:
        return any(item.inbound.job == job for item in self._items)

    def _chars(self, item: InboxItem) -> int:
        """Of all that the model would be given for it."""
        return len(self._briefing.input(item).text)

    def _is_capped(self, item: InboxItem) -> bool:
        if not (source := _counted_as(item)):
            return False
        if source not in self._capped and self._cap.wait_s(source):
            self._capped.add(source)
            self._tasks.spawn(self._uncap(source))
            if self._cap.should_notify(self._address, source):
                most = self._cap.per_hour
                notice = (
                    notices.jobs_capped(most) if item.inbound.job else notices.capped(source, most)
                )
                self._outbox.notify(self._address, Send(notice))
        return source in self._capped

    async def _uncap(self, source: str) -> None:
        await self._cap.wait_for_capacity(source)
        self._capped.discard(source)
        self._ready()

    def _gather(self, seconds: float) -> None:
        if self._gathering:
            self._gathering.cancel()
        self._gathering = self._tasks.call_later(seconds, self._gathered) if seconds else None

    def _gathered(self) -> None:
        self._gathering = None
        self._ready()

    async def _fetch(self, item: InboxItem, workspace: Path) -> None:
        try:
            fetched = await self._attachments.fetch(item.inbound, workspace, item.id)
            item.inbound = replace(item.inbound, attachments=fetched)
            self._store.save_item(item)
        except Exception:
            log.exception("Attachments met a fault.", extra={"conversation": self._address})
            self._items.remove(item)
            notice = self._outbox.notify(self._address, Send(notices.BUG))
            self._store.settle([item], reply=notice.delivery.id)
        del self._fetching[item.id]
        self._ready()


def _counted_as(item: InboxItem) -> str | None:
    return None if item.handed else rate_limit_key(item.inbound)


def _may_join(item: InboxItem, running: Sequence[InboxItem], taken: Sequence[InboxItem]) -> bool:
    """A job has a turn to itself. But a reminder does not wait for its own person's long turn."""
    inbound = item.inbound
    if inbound.kind is Kind.JOB and running:
        others = (each.inbound for each in (*running, *taken))
        return inbound.addressed and all(each.person == inbound.person for each in others)
    opens = not running and taken
    return not (opens and Kind.JOB in (inbound.kind, taken[0].inbound.kind))
