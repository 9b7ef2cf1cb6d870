"""The outbox, which stores each outgoing message and keeps trying to send it until it settles.

A delivery is committed before each attempt, and its parts are sent in order. If the response to a
part is lost, the part may or may not be in the chat. It is then sent again with the same key if the
channel drops duplicates. Otherwise a progress update or a message to another chat is not repeated,
and anything else is sent again with a mark that says it may be a repeat.
"""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial

from ..channels import ChannelManager
from ..store.records import InboxItem, OutboxEntry
from ..store.store import Store
from ..store.tables import ABSENT
from ..types.channel import Refused, Result, Retry, Sent, Unknown, Unsendable
from ..types.messages import (
    Address,
    Delete,
    Delivery,
    Intent,
    Outbound,
    Receipt,
    Send,
    State,
    Toast,
    Typing,
)
from ..types.notice import Notice
from ..utils.clock import Clock, backoff
from ..utils.limits import SERVER_ERRORS_S
from ..utils.memos import DATABASE_ID
from ..utils.secrets import scrub
from ..utils.tasks import Tasks
from . import attempts, parts
from .audience import Audience
from .rate_limit import SendRateLimiter

log = logging.getLogger(__name__)

MAX_COPIES = 3  # how often a part is sent if the channel's responses keep being lost
MAX_SERVER_BACKOFF_S = 300
UNHEALTHY_AFTER_S = 300  # a send that fails for this long fails the health check

NOT_ALLOWED = "the chat is no longer allowed"


class Outbox:
    """Keeps a queue and a worker task for each conversation, so that none waits for another."""

    def __init__(
        self, channels: ChannelManager, audience: Audience, store: Store, clock: Clock, tasks: Tasks
    ) -> None:
        self.audience = audience
        # This is called with a visitor's chat, and a cause that its notice left out.
        self.on_hidden_cause: Callable[[Address, Notice], None] = lambda chat, cause: None
        self._channels = channels
        self._store = store
        self._clock = clock
        self._tasks = tasks
        self._limiter = SendRateLimiter(channels, store.memos, clock, tasks)
        self._queues: dict[Address, deque[OutboxEntry]] = {}
        self.unsent = 0  # the deliveries in all queues
        self._workers: dict[Address, asyncio.Task[None]] = {}
        self._watchers: dict[int, Callable[[Receipt], None]] = {}
        self._earlier: dict[int, Sequence[OutboxEntry]] = {}
        self._dropped: set[int] = set()  # deliveries that were dropped in the middle of a call
        self._failing_since: dict[Address, float] = {}
        self._unpaused = asyncio.Event()
        self._unpaused.set()
        if not store.memos.get(DATABASE_ID):  # keeps this database's send keys unique
            store.memos.set(DATABASE_ID, os.urandom(6).hex())

    @property
    def idle(self) -> bool:
        return not self._queues

    def waiting(self, target: Address) -> int:
        """Return the number of unsettled deliveries to a conversation."""
        return len(self._queues.get(target, ()))

    def unsent_files(self) -> set[str]:
        unsent = (entry.delivery.outbound for queue in self._queues.values() for entry in queue)
        return {
            file for outbound in unsent if isinstance(outbound, Send) for file in outbound.files
        }

    def problem(self) -> str | None:
        """Return a problem for the health check if a send has been failing for too long."""
        now = self._clock.now()
        seconds = now - min(self._failing().values(), default=now)
        if seconds > UNHEALTHY_AFTER_S:
            return f"a send has failed for {seconds / 60:.0f} minutes"
        return None

    def failing_channels(self) -> set[str]:
        """Return the channels on which a send is failing now."""
        return {target.channel for target in self._failing()}

    def _failing(self) -> dict[Address, float]:
        absent = self._store.memos.under(ABSENT)
        return {chat: at for chat, at in self._failing_since.items() if str(chat) not in absent}

    # Deliveries

    def put(self, delivery: Delivery, turn: int | None, *, restored: bool = False) -> OutboxEntry:
        """Store a delivery and queue it for sending.

        Pass `restored` if it answers input from a backup. That input may have been answered
        already, so the delivery is marked as a possible repeat.
        """
        delivery = replace(delivery, outbound=parts.without_secrets(delivery.outbound))
        entry = OutboxEntry(delivery, turn, restored=restored)
        try:
            entry.parts = parts.split(self._channels[delivery.target], delivery.outbound)
        except Unsendable as why:
            entry.state, entry.error, entry.settled = State.FAILED, str(why), True
        self._store.add_delivery(entry)
        if not entry.settled:
            self._queue(entry)
        return entry

    def notify(
        self,
        target: Address,
        message: Notice | Send,
        turn: int | None = None,
        *,
        restored: bool = False,
        reply_to: str | None = None,
        silent: bool = False,
        for_visitors: bool = False,
    ) -> OutboxEntry:
        """Queue a message from the runtime, as opposed to one from the model.

        A `Notice` is worded for its chat, and sent with `reply_to` and `silent`. A `Send` has its
        words already, so it reaches a visitor only if the caller vouches with `for_visitors`.
        """
        if isinstance(message, Send) and not for_visitors and self.audience.is_visitor(target):
            message = Notice("unmarked_message", {"text": message.text})
        if isinstance(message, Notice):
            self._report_to_owners(target, message)
            message = Send(self.audience.words(target, message), reply_to=reply_to, silent=silent)
        delivery = Delivery(next(self._store.delivery_ids), target, message, Intent.NOTICE)
        return self.put(delivery, turn, restored=restored)

    def mention(self, target: Address, notice: Notice) -> None:
        """Queue a notice that answers nothing. A visitor who may not read it gets no message."""
        if self.audience.may_read(target, notice):
            self.notify(target, notice)
        else:
            self._report_to_owners(target, notice)

    def reply(
        self,
        items: Sequence[InboxItem],
        message: Notice | Send,
        *,
        reply_to: str | None = None,
        silent: bool = False,
        for_visitors: bool = False,
    ) -> None:
        """Send the last word for input of one conversation that needs no turn. See `notify`."""
        target = items[0].inbound.conversation
        entry = self.notify(
            target, message, reply_to=reply_to, silent=silent, for_visitors=for_visitors
        )
        self._store.settle(items, reply=entry.delivery.id)

    def _report_to_owners(self, chat: Address, notice: Notice) -> None:
        if cause := self.audience.hidden_cause(chat, notice):
            self.on_hidden_cause(chat, cause)

    def restore(self, unsent: Sequence[OutboxEntry]) -> None:
        """Queue the deliveries that had not settled when the bot last stopped."""
        for entry in unsent:
            if self._channels.serves(entry.delivery.target):
                self._queue(entry)

    def watch(
        self,
        entry: OutboxEntry,
        settled: Callable[[Receipt], None],
        earlier: Sequence[OutboxEntry] = (),
    ) -> None:
        """Call `settled` with the delivery's receipt when it settles.

        The call comes in the same step of the event loop, so its writes share that commit. A part
        that one of the `earlier` deliveries may have shown is marked as a possible repeat.
        """
        if entry.settled:
            settled(entry.receipt())
            return
        number, target = entry.delivery.id, entry.delivery.target
        self._watchers[number] = settled
        self._earlier[number] = [other for other in earlier if other.delivery.target == target]

    def promote(self, entry: OutboxEntry, final: Delivery) -> None:
        """Turn a progress delivery into the turn's final answer, without sending it again."""
        entry.delivery = replace(final, outbound=entry.delivery.outbound)
        self._store.promote_delivery(entry)

    def drop(self, entry: OutboxEntry) -> None:
        """Give up a delivery's unsent parts. A call that is under way cannot be taken back."""
        target = entry.delivery.target
        if entry.settled or not self._channels.serves(target):
            return
        if entry.state is State.SENDING:
            self._dropped.add(entry.delivery.id)
            return
        first = self._queues[target][0] is entry
        self._settle(entry, State.FAILED, "dropped")
        worker = self._workers[target]
        if first and worker is not asyncio.current_task():  # it may be in a long back-off
            worker.cancel()
            self._workers[target] = self._tasks.spawn(self._drain_queue(target))

    def drop_turn(self, turn: int) -> None:
        for entry in [entry for queue in self._queues.values() for entry in queue]:
            if entry.turn == turn:
                self.drop(entry)

    def drop_all(self, target: Address) -> None:
        """Give up what waits for a conversation, except what another one has sent to it."""
        for entry in reversed([*self._queues.get(target, ())]):
            if entry.delivery.intent is not Intent.CROSS_CHAT:
                self.drop(entry)

    async def pause(self, timeout_s: float) -> None:
        """Start no further calls, and wait up to `timeout_s` for those under way."""
        self._unpaused.clear()
        with suppress(TimeoutError):
            async with self._clock.timeout(timeout_s):
                while any(q and q[0].state is State.SENDING for q in self._queues.values()):
                    await self._clock.wait(0.01)

    # Sends that are not stored, such as typing indicators, status messages and toasts

    async def send_once(
        self, address: Address, outbound: Outbound, *, repeat: bool = False, key: str = ""
    ) -> Result:
        """Try to send something now, without storing it or waiting for a rate limit."""
        try:
            channel = self._channels[address]
            # A chat that has just been closed to the bot must still lose its status message.
            if not (self._channels.resolve(address) or isinstance(outbound, Delete)):
                return Refused(NOT_ALLOWED, unreachable=True)
            if not self._channels.is_open(address):
                return Retry("the channel is not open yet")
            if not isinstance(outbound, Toast):
                if self._limiter.flood_remaining_s(address):
                    return Retry("a flood wait holds")
                if not isinstance(outbound, Typing) and not self._limiter.try_acquire_spare(
                    address
                ):
                    return Retry("the chat is busy")
            part = parts.split(channel, parts.without_secrets(outbound))[0]
        except Unsendable as why:
            return Refused(str(why))
        except Exception:
            log.exception("The channel of %s raised.", address)
            return Refused("the channel raised")
        key = key or os.urandom(12).hex()
        send = partial(attempts.send, channel, address, part, self._clock, repeat=repeat, key=key)
        result = await send()
        for _ in range(MAX_COPIES if channel.abilities.dedup_s else 0):
            # Ask again with the same key: a status message whose id is lost cannot be deleted.
            if isinstance(result, Unknown) and isinstance(again := await send(), Sent):
                result = again
        if isinstance(result, Retry) and result.flood_wait_s is not None:
            self._limiter.record_flood_wait(address, result.flood_wait_s)
        return result

    async def send_until_settled(
        self, address: Address, outbound: Outbound, *, key: str = ""
    ) -> Sent | Refused:
        """Retry an unstored send until it is confirmed or refused.

        After an attempt that may have arrived, a message is marked as a possible repeat.
        """
        failures, repeat = 0, False
        while True:
            result = await self.send_once(address, outbound, repeat=repeat, key=key)
            if isinstance(result, Sent | Refused):
                return result
            repeat |= isinstance(result, Unknown) and isinstance(outbound, Send)
            failures += 1
            pause = backoff(failures, maximum=MAX_SERVER_BACKOFF_S)
            await self._clock.sleep(max(pause, self._limiter.flood_remaining_s(address)))

    # The workers

    def _queue(self, entry: OutboxEntry) -> None:
        target = entry.delivery.target
        if target not in self._queues:
            self._queues[target] = deque()
            self._workers[target] = self._tasks.spawn(self._drain_queue(target))
        self._queues[target].append(entry)
        self.unsent += 1

    async def _drain_queue(self, target: Address) -> None:
        queue, failures = self._queues[target], 0
        while queue:
            entry = queue[0]
            if entry.state is State.SENDING:  # the bot stopped in the middle of this call
                self._apply_result(entry, attempts.CRASH, repeat=self._is_repeat(entry), took_s=0)
                continue
            result = await self._attempt(entry)
            if entry.settled or isinstance(result, Sent):
                failures = 0
                self._failing_since.pop(target, None)
            elif isinstance(result, Retry) and result.flood_wait_s is not None:
                self._limiter.record_flood_wait(target, result.flood_wait_s)
            else:
                failures += 1
                self._failing_since.setdefault(target, self._clock.now())
                maximum = MAX_SERVER_BACKOFF_S if isinstance(result, Unknown) else 30
                await self._clock.sleep(backoff(failures, maximum=maximum))
        del self._queues[target], self._workers[target]
        self._failing_since.pop(target, None)

    async def _attempt(self, entry: OutboxEntry) -> Result:
        """Wait until the delivery's next part may be sent, and try to send it once."""
        target = entry.delivery.target
        async with AsyncExitStack() as stack:
            try:
                await self._channels.until_open(target)
                await self._until_present(target)
                to_visitor = self.audience.is_visitor(target)
                await stack.enter_async_context(
                    self._limiter.sending(target, to_visitor=to_visitor)
                )
                await self._unpaused.wait()
                allowed, repeat = self._channels.resolve(target), self._is_repeat(entry)
            except Exception:
                log.exception("The channel of %s raised.", target)
                return Retry("the channel raised")
            if not allowed:
                self._settle(entry, State.FAILED, NOT_ALLOWED, permanent=True)
                return Refused(NOT_ALLOWED)
            return await self._send_next_part(entry, repeat=repeat)

    async def _send_next_part(self, entry: OutboxEntry, *, repeat: bool) -> Result:
        """Record an attempt at the delivery's next part, make it, and apply its result."""
        target = entry.delivery.target
        channel = self._channels[target]
        previous_doubt = entry.doubt_since
        if channel.abilities.dedup_s:  # after a crash, only this records when the attempt was
            entry.doubt_since = previous_doubt or self._clock.now()
        entry.state = State.SENDING
        entry.attempts += 1
        self._store.save_delivery(entry)
        await self._store.commit()
        key = f"{self._store.memos.get(DATABASE_ID)}-{entry.delivery.id}-{len(entry.message_ids)}"
        started = self._clock.monotonic()
        result = await attempts.send(
            channel, target, entry.next_part, self._clock, repeat=repeat, key=key
        )
        if not isinstance(result, Unknown):
            entry.doubt_since = previous_doubt
        self._apply_result(entry, result, repeat=repeat, took_s=self._clock.monotonic() - started)
        return result

    async def _until_present(self, target: Address) -> None:
        """Wait until someone can receive at this address, such as a terminal that reconnects.

        During the wait, a memo tells the health check and the audit that nothing is stuck.
        """
        memos, key = self._store.memos, f"{ABSENT}{target}"
        timer = self._clock.call_later(0, lambda: memos.set(key, True))
        try:
            await self._channels[target].until_present(target)
        finally:
            timer.cancel()
        if memos.get(key):
            memos.set(key, None)

    def _is_repeat(self, entry: OutboxEntry) -> bool:
        """Return whether the chat may already show the next part, which then needs a mark."""
        if entry.restored or (entry.doubt_since is not None and not self._retry_is_safe(entry)):
            return True
        earlier = self._earlier.get(entry.delivery.id)
        channel = self._channels[entry.delivery.target]
        return bool(earlier and parts.may_be_shown(entry.next_part, earlier, channel))

    def _retry_is_safe(self, entry: OutboxEntry) -> bool:
        """Return whether the channel still knows the part's key, and so would drop a duplicate."""
        channel, since = self._channels[entry.delivery.target], entry.doubt_since
        if since is None or since < channel.dedup_since:
            return False
        return 0 <= self._clock.now() - since < channel.abilities.dedup_s

    def _apply_result(
        self, entry: OutboxEntry, result: Result, *, repeat: bool, took_s: float
    ) -> None:
        """Update a delivery with an attempt's result: advance it, settle it or let it retry."""
        digest = parts.digest(entry.next_part, self._channels[entry.delivery.target])
        details = {"repeat": repeat, "took_s": round(took_s, 3), "digest": digest}
        if retry_is_safe := self._retry_is_safe(entry):
            details["same_key"] = True
        attempts.record(self._store, entry, result, **details)
        now, permanent = self._clock.now(), False
        entry.state = State.PENDING
        if not isinstance(result, Sent):
            entry.error = scrub(result.reason)
        match result:
            case Sent(message_id):
                _advance_part(entry, str(message_id))
            case Refused(unreachable=permanent):
                entry.state = State.FAILED
            case Unknown() if retry_is_safe:
                pass
            case Unknown() if entry.delivery.intent in (Intent.PROGRESS, Intent.CROSS_CHAT):
                _advance_part(entry, None)
            case Unknown(server_error=server_error):
                entry.state, entry.doubt_since = State.UNKNOWN, entry.doubt_since or now
                entry.lost += not server_error
                failed_too_long = server_error and now - entry.doubt_since > SERVER_ERRORS_S
                permanent = entry.lost >= MAX_COPIES or failed_too_long

        if len(entry.message_ids) == len(entry.parts):
            if None in entry.message_ids:
                self._settle(entry, State.UNKNOWN, entry.error)
            else:
                self._settle(entry, State.CONFIRMED, None)
        elif permanent or entry.state is State.FAILED:
            self._settle(entry, entry.state, entry.error, permanent=permanent)
        elif entry.delivery.id in self._dropped:
            self._settle(entry, State.FAILED, "dropped")
        else:
            self._store.save_delivery(entry)
            self._store.writer.flush_soon()

    def _settle(
        self, entry: OutboxEntry, state: State, error: str | None, *, permanent: bool = False
    ) -> None:
        number = entry.delivery.id
        entry.state, entry.error, entry.settled = state, error, True
        self._queues[entry.delivery.target].remove(entry)
        self.unsent -= 1
        self._dropped.discard(number)
        self._earlier.pop(number, None)
        self._store.save_delivery(entry)
        self._store.writer.flush_soon()  # a crash before this commit would send a marked repeat
        if watcher := self._watchers.pop(number, None):
            watcher(entry.receipt(permanent=permanent))


def _advance_part(entry: OutboxEntry, message_id: str | None) -> None:
    entry.message_ids.append(message_id)
    entry.lost, entry.doubt_since = 0, None
