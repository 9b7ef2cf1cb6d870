"""Runs erasures in a running bot, without letting its work write the deleted text again.

Once an erasure is recorded, its chats are *held*: their work is stopped, their earlier input is
dropped, and their later input waits here. When every step has been tried, the person is told, and
the waiting input begins a new conversation. A step that failed is tried again in the background.
"""

import asyncio
import logging
from collections.abc import Collection, Sequence
from typing import Protocol

from .. import notices
from ..channels import ChannelManager
from ..events.rate_limit import reset_notices
from ..outbox.outbox import Outbox
from ..store import erasures
from ..store.erasures import FORGOTTEN, ROWS, Erasure
from ..store.records import InboxItem
from ..store.store import Store
from ..types.messages import Address
from ..utils.clock import Clock, to_timestamp
from ..utils.errors import LastwordError
from .eraser import Eraser

log = logging.getLogger(__name__)

RETRY_S = 60
STOP_TIMEOUT_S = 15  # how long stopped work may take to end, before its rows are deleted anyway
_POLL_S = 0.05
# A round rewrites whole databases, while their other writers wait. Resting for several times as
# long afterwards keeps a flood of requests from holding up the bot.
_REST_FACTOR, _MAX_REST_S = 10, 60


class ErasureRouter(Protocol):
    """The part of the conversation router that erasures use."""

    def route(self, items: Sequence[InboxItem]) -> None: ...
    def clear_chats(self, chats: Collection[str]) -> None: ...
    def has_work_in(self, chats: Collection[str]) -> bool: ...


class ErasureService:
    def __init__(
        self,
        recovered: Sequence[Erasure],
        eraser: Eraser,
        *,
        channels: ChannelManager,
        outbox: Outbox,
        store: Store,
        clock: Clock,
    ) -> None:
        self._eraser = eraser
        self._channels = channels
        self._outbox = outbox
        self._store = store
        self._clock = clock
        self._woken = asyncio.Event()
        self._holds = {chat: erasure for erasure in recovered for chat in erasure.chats}
        self._waiting: list[InboxItem] = []
        self._has_unfinished = bool(recovered)

    def connect(self, router: ErasureRouter) -> None:
        self._router = router

    # For the router and the command

    @property
    def idle(self) -> bool:
        return not self._holds

    def is_held(self, address: Address) -> bool:
        return address.whole_chat in self._holds

    def intercepts(self, item: InboxItem) -> bool:
        """Drop the input or make it wait if its chat is held, and return whether it is."""
        if not (erasure := self._holds.get(item.inbound.conversation.whole_chat)):
            return False
        # Input with an origin, such as a command's report, stems from the forgotten conversation.
        if item.id <= (erasure.last_input or 0) or item.inbound.origin:
            self._store.drop([item], FORGOTTEN)
        else:
            self._waiting.append(item)
        return True

    async def request(self, command: InboxItem, person: str) -> bool:
        """Forget the command's sender. Return False if its chat is not theirs alone."""
        chats = await self._eraser.private_chats(person)
        if command.inbound.conversation.whole_chat not in chats:
            return False
        self._store.drop([command], FORGOTTEN)  # so its conversation is told of the outcome
        self._hold(Erasure(person, to_timestamp(self._clock.now())), chats, command.id)
        self.wake()
        return True

    def wake(self) -> None:
        """Look for erasures now, such as those of `lastword forget`, and try their steps."""
        self._woken.set()

    # The background task

    def start(self) -> None:
        """Stop the recovered work of the chats whose rows are yet to be deleted."""
        self._router.clear_chats(
            {chat for chat, erasure in self._holds.items() if ROWS in erasure.remaining}
        )

    async def run(self) -> None:
        if self._has_unfinished:
            self.wake()
        while True:
            await self._clock.wait(RETRY_S if self._has_unfinished else None, self._woken)
            self._woken.clear()
            batch = await self._store.writer.call(erasures.unfinished)
            began = self._clock.monotonic()
            self._has_unfinished = await self._run_round(batch)
            if batch:
                took_s = self._clock.monotonic() - began
                await self._clock.sleep(min(_REST_FACTOR * took_s, _MAX_REST_S))

    async def _run_round(self, batch: Sequence[Erasure]) -> bool:
        """Try all the remaining steps of these erasures, and return whether any is unfinished."""
        started, deadline = [], self._clock.monotonic() + STOP_TIMEOUT_S
        for erasure in batch:
            try:
                is_new = ROWS in erasure.remaining
                started.append(await self._start(erasure, deadline) if is_new else erasure)
            except LastwordError as error:
                self._eraser.record_outcome(erasure, str(error))
            except Exception:  # Otherwise this erasure would stop the bot at every start.
                log.exception("An erasure met a fault.")
                self._eraser.record_outcome(erasure, "The bot met a fault. Its log has the cause.")
        await self._eraser.delete_elsewhere(started)
        for erasure in started:
            self._release(erasure)
        return sum(bool(erasure.finished_at) for erasure in started) < len(batch)

    async def _start(self, erasure: Erasure, deadline: float) -> Erasure:
        """Wait for the chats' work to end, and delete their rows."""
        if erasure.last_input is None:
            chats = await self._eraser.private_chats(erasure.person)
            self._hold(erasure, chats, await self._store.writer.call(erasures.newest_input))
        while True:
            self._router.clear_chats(erasure.chats)  # again, for what the work did as it ended
            if not self._router.has_work_in(erasure.chats) or self._clock.monotonic() > deadline:
                break
            await self._clock.wait(_POLL_S)
        return await self._eraser.delete_rows(erasure)

    def _hold(self, erasure: Erasure, chats: list[str], last_input: int) -> None:
        """Record the erasure, and stop the work in its chats in the same commit."""
        erasure.chats, erasure.last_input = chats, last_input
        self._store.save_erasure(erasure)
        self._holds |= dict.fromkeys(chats, erasure)
        self._route_waiting()  # It drops what waits for an earlier erasure of the same chats.
        self._router.clear_chats(chats)

    def _release(self, erasure: Erasure) -> None:
        """Tell the person of the outcome, and let their waiting input through."""
        notice = notices.FORGOTTEN_IN_PART if erasure.remaining else notices.FORGOTTEN
        for address in filter(self._channels.serves, map(Address.parse, [*erasure.notify])):
            self._outbox.notify(address, notice)
            erasure.notify.remove(str(address))
        self._eraser.record_outcome(erasure, erasure.problem)
        for chat in erasure.chats:
            if chat in self._holds and self._holds[chat].id == erasure.id:
                del self._holds[chat]
                reset_notices(self._store.memos, chat)  # an unsent one has just been deleted
        self._route_waiting()

    def _route_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._router.route(waiting)
