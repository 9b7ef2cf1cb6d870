"""Ordered, durable, paced delivery, and the policy for a send that is left in doubt."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from ..channels import ChannelManager
from ..store.records import InboxItem, OutboxEntry
from ..store.store import Store
from ..store.tables import ABSENT
from ..types.channel import Refused, Result, Retry, Sent, Unknown, Unsendable
from ..types.messages import (
    Address,
    Delivery,
    Intent,
    Outbound,
    Receipt,
    Send,
    State,
    Toast,
    Typing,
)
from ..utils.clock import Clock, backoff
from ..utils.limits import SERVER_ERRORS_S
from ..utils.secrets import scrub
from ..utils.tasks import Tasks
from . import attempts, parts
from .rate_limit import SendRateLimiter

log = logging.getLogger(__name__)

MAX_COPIES = 3  # of a part whose responses are lost
SERVER_BACKOFF_S = 300
UNHEALTHY_AFTER_S = 300  # failing for this long makes the health check fail

NOT_ALLOWED = "the chat is no longer allowed"
_SALT = "outbox:salt"  # a memo that keeps this database's keys apart from another's


class Outbox:
    """Each conversation has its own queue and worker, so that none waits for another."""

    def __init__(self, channels: ChannelManager, store: Store, clock: Clock, tasks: Tasks) -> None:
        self._channels = channels
        self._store = store
        self._clock = clock
        self._tasks = tasks
        self._pacer = SendRateLimiter(channels, store.memos, clock, tasks)
        self._queues: dict[Address, deque[OutboxEntry]] = {}
        self._workers: dict[Address, asyncio.Task[None]] = {}
        self._watchers: dict[int, Callable[[Receipt], None]] = {}
        self._earlier: dict[int, Sequence[OutboxEntry]] = {}
        self._dropped: set[int] = set()  # while a call for it is under way
        self._failing_since: dict[Address, float] = {}
        self._open = asyncio.Event()
        self._open.set()
        if not store.memos.get(_SALT):
            store.memos.set(_SALT, os.urandom(6).hex())

    @property
    def idle(self) -> bool:
        return not self._queues

    def waiting(self, target: Address) -> int:
        return len(self._queues.get(target, ()))

    def unsent_files(self) -> set[str]:
        unsent = (each.delivery.speech for queue in self._queues.values() for each in queue)
        return {file for speech in unsent if isinstance(speech, Send) for file in speech.files}

    def problem(self) -> str | None:
        absent = self._store.memos.under(ABSENT)
        failing = (at for target, at in self._failing_since.items() if str(target) not in absent)
        since = min(failing, default=self._clock.now())
        minutes = (self._clock.now() - since) / 60
        return (
            f"a send has failed for {minutes:.0f} minutes"
            if minutes * 60 > UNHEALTHY_AFTER_S
            else None
        )

    # Deliveries

    def put(self, delivery: Delivery, turn: int | None, *, restored: bool = False) -> OutboxEntry:
        """It is `restored` if it answers input from a backup, which may have its answer already."""
        delivery = replace(delivery, speech=parts.without_secrets(delivery.speech))
        entry = OutboxEntry(delivery, turn, restored=restored)
        try:
            entry.parts = parts.split(self._channels[delivery.target], delivery.speech)
        except Unsendable as why:
            entry.state, entry.error, entry.settled = State.FAILED, str(why), True
        self._store.add_delivery(entry)
        if not entry.settled:
            self._queue(entry)
        return entry

    def notify(
        self, target: Address, send: Send, turn: int | None = None, *, restored: bool = False
    ) -> OutboxEntry:
        """The runtime's own words."""
        notice = Delivery(next(self._store.delivery_ids), target, send, Intent.NOTICE)
        return self.put(notice, turn, restored=restored)

    def reply(self, items: Sequence[InboxItem], send: Send) -> None:
        """Send a notice as the last word for input of one conversation that needs no turn."""
        notice = self.notify(items[0].inbound.conversation, send)
        self._store.settle(items, reply=notice.delivery.id)

    def restore(self, unsent: Sequence[OutboxEntry]) -> None:
        for entry in unsent:
            if self._channels.serves(entry.delivery.target):
                self._queue(entry)

    def watch(
        self,
        entry: OutboxEntry,
        settled: Callable[[Receipt], None],
        earlier: Sequence[OutboxEntry] = (),
    ) -> None:
        """`settled` is called in the step that settles it, so what follows is committed with it.

        A part that one of the `earlier` deliveries may have shown goes out marked.
        """
        if entry.settled:
            settled(entry.receipt())
            return
        number, target = entry.delivery.id, entry.delivery.target
        self._watchers[number] = settled
        self._earlier[number] = [each for each in earlier if each.delivery.target == target]

    def promote(self, entry: OutboxEntry, final: Delivery) -> None:
        entry.delivery = replace(final, speech=entry.delivery.speech)
        self._store.promote_delivery(entry)

    def drop(self, entry: OutboxEntry) -> None:
        """Its unsent parts. A call that is under way cannot be taken back."""
        target = entry.delivery.target
        if entry.settled or not self._channels.serves(target):
            return
        if entry.state is State.SENDING:
            self._dropped.add(entry.delivery.id)
            return
        first = self._queues[target][0] is entry
        self._settle(entry, State.FAILED, "dropped")
        worker = self._workers[target]
        if first and worker is not asyncio.current_task():  # it may be deep in a back-off
            worker.cancel()
            self._workers[target] = self._tasks.spawn(self._work(target))

    def drop_turn(self, turn: int) -> None:
        for entry in [each for queue in self._queues.values() for each in queue]:
            if entry.turn == turn:
                self.drop(entry)

    async def pause(self, patience_s: float) -> None:
        """Starts no further call, and waits for those under way."""
        self._open.clear()
        with suppress(TimeoutError):
            async with self._clock.timeout(patience_s):
                while any(q and q[0].state is State.SENDING for q in self._queues.values()):
                    await self._clock.wait(0.01)

    # What can be done without, and is not stored

    async def send_once(
        self, address: Address, outbound: Outbound, *, repeat: bool = False
    ) -> Result:
        try:
            channel = self._channels[address]
            if not self._channels.resolve(address):
                return Refused(NOT_ALLOWED, unreachable=True)
            if not self._channels.is_open(address):
                return Retry("the channel is not open yet")
            if not isinstance(outbound, Toast):
                if self._pacer.flood_left(address):
                    return Retry("a flood wait holds")
                if not isinstance(outbound, Typing) and not self._pacer.take_spare(address):
                    return Retry("the chat is busy")
            part, key = (
                parts.split(channel, parts.without_secrets(outbound))[0],
                os.urandom(12).hex(),
            )
        except Unsendable as why:
            return Refused(str(why))
        except Exception:
            log.exception("The channel of %s raised.", address)
            return Refused("the channel raised")
        send = partial(attempts.send, channel, address, part, self._clock, repeat=repeat, key=key)
        result = await send()
        for _ in range(MAX_COPIES if channel.abilities.dedup_s else 0):
            # Or a status message whose id was lost would stay for ever.
            if isinstance(result, Unknown) and isinstance(again := await send(), Sent):
                result = again
        if isinstance(result, Retry) and result.flood_wait_s is not None:
            self._pacer.flood(address, result.flood_wait_s)
        return result

    async def send_until_settled(self, address: Address, outbound: Outbound) -> Sent | Refused:
        """Until it is done or refused. A message that may have shown is marked the next time."""
        failures, repeat = 0, False
        while True:
            result = await self.send_once(address, outbound, repeat=repeat)
            if isinstance(result, Sent | Refused):
                return result
            repeat |= isinstance(result, Unknown) and isinstance(outbound, Send)
            failures += 1
            pause = backoff(failures, maximum=SERVER_BACKOFF_S)
            await self._clock.sleep(max(pause, self._pacer.flood_left(address)))

    # The workers

    def _queue(self, entry: OutboxEntry) -> None:
        target = entry.delivery.target
        if target not in self._queues:
            self._queues[target] = deque()
            self._workers[target] = self._tasks.spawn(self._work(target))
        self._queues[target].append(entry)

    async def _work(self, target: Address) -> None:
        queue, failures = self._queues[target], 0
        while queue:
            entry = queue[0]
            if entry.state is State.SENDING:
                self._apply(entry, attempts.CRASH, repeat=self._is_repeat(entry), took_s=0)
                continue
            result = await self._attempt(entry)
            if entry.settled or isinstance(result, Sent):
                failures = 0
                self._failing_since.pop(target, None)
            elif isinstance(result, Retry) and result.flood_wait_s is not None:
                self._pacer.flood(target, result.flood_wait_s)
            else:
                failures += 1
                self._failing_since.setdefault(target, self._clock.now())
                most = SERVER_BACKOFF_S if isinstance(result, Unknown) else 30
                await self._clock.sleep(backoff(failures, maximum=most))
        del self._queues[target], self._workers[target]
        self._failing_since.pop(target, None)

    async def _attempt(self, entry: OutboxEntry) -> Result:
        target = entry.delivery.target
        channel = self._channels[target]
        try:
            await self._channels.until_open(target)
            await self._until_present(target)
            await self._pacer.wait(target)
            await self._open.wait()
            allowed, repeat = self._channels.resolve(target), self._is_repeat(entry)
        except Exception:
            log.exception("The channel of %s raised.", target)
            return Retry("the channel raised")
        if not allowed:
            self._settle(entry, State.FAILED, NOT_ALLOWED, permanent=True)
            return Refused(NOT_ALLOWED)
        doubt_before = entry.doubt_since
        if channel.abilities.dedup_s:  # after a crash, only this says how long ago the try was
            entry.doubt_since = doubt_before or self._clock.now()
        entry.state = State.SENDING
        entry.attempts += 1
        self._store.save_delivery(entry)
        await self._store.commit()
        key = f"{self._store.memos.get(_SALT)}-{entry.delivery.id}-{len(entry.message_ids)}"
        began = self._clock.monotonic()
        result = await attempts.send(
            channel, target, entry.next_part, self._clock, repeat=repeat, key=key
        )
        if not isinstance(result, Unknown):
            entry.doubt_since = doubt_before
        self._apply(entry, result, repeat=repeat, took_s=self._clock.monotonic() - began)
        return result

    async def _until_present(self, target: Address) -> None:
        """If it has to wait, a memo tells the health check and the audit that nothing is stuck."""
        memos, key = self._store.memos, f"{ABSENT}{target}"
        noting = self._clock.call_later(0, lambda: memos.set(key, True))
        try:
            await self._channels[target].until_present(target)
        finally:
            noting.cancel()
        if memos.get(key):
            memos.set(key, None)

    def _is_repeat(self, entry: OutboxEntry) -> bool:
        """Whether the chat may show the next part already, so that it needs the mark."""
        if entry.restored or (entry.doubt_since is not None and not self._retry_is_safe(entry)):
            return True
        earlier = self._earlier.get(entry.delivery.id)
        channel = self._channels[entry.delivery.target]
        return bool(earlier and parts.may_be_shown(entry.next_part, earlier, channel))

    def _retry_is_safe(self, entry: OutboxEntry) -> bool:
        """The channel still knows the key, and would show nothing twice."""
        channel, since = self._channels[entry.delivery.target], entry.doubt_since
        if since is None or since < channel.dedup_since:
            return False
        return 0 <= self._clock.now() - since < channel.abilities.dedup_s

    def _apply(self, entry: OutboxEntry, result: Result, *, repeat: bool, took_s: float) -> None:
        digest = parts.digest(entry.next_part, self._channels[entry.delivery.target])
        how = {"repeat": repeat, "took_s": round(took_s, 3), "digest": digest}
        if retry_is_safe := self._retry_is_safe(entry):
            how["same_key"] = True
        attempts.record(self._store, entry, result, **how)
        now, permanent = self._clock.now(), False
        entry.state = State.PENDING
        if not isinstance(result, Sent):
            entry.error = scrub(result.reason)
        match result:
            case Sent(message_id):
                _next_part(entry, str(message_id))
            case Refused(unreachable=permanent):
                entry.state = State.FAILED
            case Unknown() if retry_is_safe:
                pass
            case Unknown() if entry.delivery.intent in (Intent.PROGRESS, Intent.CROSS_CHAT):
                _next_part(entry, None)
            case Unknown(server_error=server_error):
                entry.state, entry.doubt_since = State.UNKNOWN, entry.doubt_since or now
                entry.lost += not server_error
                ails_too_long = server_error and now - entry.doubt_since > SERVER_ERRORS_S
                permanent = entry.lost >= MAX_COPIES or ails_too_long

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
        self._dropped.discard(number)
        self._earlier.pop(number, None)
        self._store.save_delivery(entry)
        self._store.writer.flush_soon()  # until this is committed, a crash means a marked repeat
        if watcher := self._watchers.pop(number, None):
            watcher(entry.receipt(permanent=permanent))


def _next_part(entry: OutboxEntry, message_id: str | None) -> None:
    entry.message_ids.append(message_id)
    entry.lost, entry.doubt_since = 0, None
