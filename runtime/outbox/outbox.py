"""Ordered, durable, paced delivery, and the policy for a send that is left in doubt."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from runtime.outbox.pacer import Pacer
from runtime.protocols.channel import Channel, Refused, Result, Retry, Sent, Unknown, Unsendable
from runtime.protocols.messages import (
    Address,
    Intent,
    Outbound,
    Receipt,
    Send,
    State,
    Toast,
    Typing,
)
from runtime.store.records import Outgoing, Speech
from runtime.store.store import Store
from runtime.store.timeline import Moment
from runtime.support.clock import Clock, backoff
from runtime.support.secrets import scrub
from runtime.support.tasks import Tasks

log = logging.getLogger(__name__)

COPIES = 3  # of a part whose responses are lost
SERVER_ERRORS_S = 24 * 3600
SERVER_BACKOFF_S = 300
AILING_S = 300  # failing for this long makes the health check fail

_CRASH = Unknown("Lastword stopped while this was being sent")


class Outbox:
    def __init__(self, channel: Channel, store: Store, clock: Clock, tasks: Tasks) -> None:
        self.pacer = Pacer(channel, store.memos, clock)
        self._channel = channel
        self._store = store
        self._clock = clock
        self._tasks = tasks
        self._queues: dict[Address, deque[Outgoing]] = {}
        self._workers: dict[Address, asyncio.Task[None]] = {}
        self._watchers: dict[int, Callable[[Receipt], None]] = {}
        self._dropped: set[int] = set()  # while a call for it is under way
        self._failing_since: dict[Address, float] = {}
        self._open = asyncio.Event()
        self._open.set()

    @property
    def idle(self) -> bool:
        return not self._queues

    def waiting(self, target: Address) -> int:
        return len(self._queues.get(target, ()))

    def unsent_files(self) -> set[str]:
        unsent = (each.speech for queue in self._queues.values() for each in queue)
        return {file for speech in unsent if isinstance(speech, Send) for file in speech.files}

    def problem(self) -> str | None:
        since = min(self._failing_since.values(), default=self._clock.now())
        minutes = (self._clock.now() - since) / 60
        return f"a send has failed for {minutes:.0f} minutes" if minutes * 60 > AILING_S else None

    def put(
        self,
        target: Address,
        speech: Speech,
        intent: Intent,
        *,
        turn: int | None = None,
        answers: Sequence[int] = (),
        releases: str | None = None,
        repeat: bool = False,
    ) -> Outgoing:
        delivery = Outgoing(
            next(self._store.delivery_ids), turn, target, intent, speech, [], [*answers], releases
        )
        delivery.doubt_since = self._clock.now() if repeat else None
        try:
            delivery.parts = list(self._channel.split(speech))
        except Unsendable as why:
            delivery.state, delivery.error, delivery.settled = State.FAILED, str(why), True
        self._store.add_delivery(delivery)
        if not delivery.settled:
            self._queue(delivery)
        return delivery

    def restore(self, unsent: Sequence[Outgoing]) -> None:
        for delivery in unsent:
            self._queue(delivery)

    def watch(self, delivery: Outgoing, settled: Callable[[Receipt], None]) -> None:
        """Called in the step that settles it, so that what follows is committed with it."""
        if delivery.settled:
            settled(delivery.receipt())
        else:
            self._watchers[delivery.id] = settled

    def promote(self, delivery: Outgoing, answers: Sequence[int], releases: str) -> None:
        delivery.intent, delivery.answers, delivery.releases = Intent.FINAL, [*answers], releases
        self._store.save_delivery(delivery)

    def drop(self, delivery: Outgoing) -> None:
        """Its unsent parts. A call that is under way cannot be taken back."""
        if delivery.settled:
            return
        if delivery.state is State.SENDING:
            self._dropped.add(delivery.id)
            return
        first = self._queues[delivery.target][0] is delivery
        self._settle(delivery, State.FAILED, "dropped")
        worker = self._workers[delivery.target]
        if first and worker is not asyncio.current_task():  # it may be deep in a back-off
            worker.cancel()
            self._workers[delivery.target] = self._tasks.spawn(self._work(delivery.target))

    def drop_turn(self, turn: int) -> None:
        for delivery in [each for queue in self._queues.values() for each in queue]:
            if delivery.turn == turn:
                self.drop(delivery)

    async def send_once(self, address: Address, outbound: Outbound) -> Result:
        """One try at something that can be done without. It is not stored."""
        if not isinstance(outbound, Toast):
            if self.pacer.flood_left(address):
                return Retry("a flood wait holds")
            if not isinstance(outbound, Typing) and not self.pacer.take_spare(address):
                return Retry("the chat is busy")
        result = await self._channel.send(address, self._channel.split(outbound)[0], repeat=False)
        if isinstance(result, Retry) and result.flood_wait_s is not None:
            self.pacer.flood(address, result.flood_wait_s)
        return result

    async def insist(self, address: Address, outbound: Outbound) -> None:
        """An send_once that is safe to repeat, until it is done or refused."""
        failures = 0
        while not isinstance(await self.send_once(address, outbound), Sent | Refused):
            failures += 1
            pause = backoff(failures, most=SERVER_BACKOFF_S)
            await self._clock.sleep(max(pause, self.pacer.flood_left(address)))

    async def pause(self, patience_s: float) -> None:
        """Starts no further call, and waits for those under way."""
        self._open.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                while any(q and q[0].state is State.SENDING for q in self._queues.values()):
                    await asyncio.sleep(0.01)

    def _queue(self, delivery: Outgoing) -> None:
        if delivery.target not in self._queues:
            self._queues[delivery.target] = deque()
            self._workers[delivery.target] = self._tasks.spawn(self._work(delivery.target))
        self._queues[delivery.target].append(delivery)

    async def _work(self, target: Address) -> None:
        queue, failures = self._queues[target], 0
        while queue:
            delivery = queue[0]
            if delivery.state is State.SENDING:
                self._apply(delivery, _CRASH, 0)
                continue
            await self.pacer.wait(target)
            await self._open.wait()
            result = await self._attempt(delivery)
            if delivery.settled or isinstance(result, Sent):
                failures = 0
                self._failing_since.pop(target, None)
            elif isinstance(result, Retry) and result.flood_wait_s is not None:
                self.pacer.flood(target, result.flood_wait_s)
            else:
                failures += 1
                self._failing_since.setdefault(target, self._clock.now())
                most = SERVER_BACKOFF_S if isinstance(result, Unknown) else 30
                await self._clock.sleep(backoff(failures, most=most))
        del self._queues[target], self._workers[target]
        self._failing_since.pop(target, None)

    async def _attempt(self, delivery: Outgoing) -> Result:
        delivery.state = State.SENDING
        delivery.attempts += 1
        self._store.save_delivery(delivery)
        await self._store.commit()
        began, part = time.monotonic(), delivery.parts[len(delivery.message_ids)]
        repeat = delivery.doubt_since is not None
        result = await self._channel.send(delivery.target, part, repeat=repeat)
        self._apply(delivery, result, time.monotonic() - began)
        return result

    def _apply(self, delivery: Outgoing, result: Result, seconds: float) -> None:
        self._record(delivery, result, seconds)
        now, hopeless = self._clock.now(), False
        delivery.state = State.PENDING
        if not isinstance(result, Sent):
            delivery.error = scrub(result.reason)
        match result:
            case Sent(message_id):
                _next_part(delivery, message_id)
            case Refused(unreachable=hopeless):
                delivery.state = State.FAILED
            case Unknown() if delivery.intent in (Intent.PROGRESS, Intent.CROSS_CHAT):
                _next_part(delivery, None)
            case Unknown(server_error=server_error):
                delivery.state, delivery.doubt_since = State.UNKNOWN, delivery.doubt_since or now
                delivery.lost += not server_error
                hopeless = delivery.lost >= COPIES or now - delivery.doubt_since > SERVER_ERRORS_S

        if len(delivery.message_ids) == len(delivery.parts):
            if None in delivery.message_ids:
                self._settle(delivery, State.UNKNOWN, delivery.error)
            else:
                self._settle(delivery, State.CONFIRMED, None)
        elif hopeless or delivery.state is State.FAILED:
            self._settle(delivery, delivery.state, delivery.error, hopeless=hopeless)
        elif delivery.id in self._dropped:
            self._settle(delivery, State.FAILED, "dropped")
        else:
            self._store.save_delivery(delivery)
            self._store.writer.flush_soon()

    def _settle(
        self, delivery: Outgoing, state: State, error: str | None, *, hopeless: bool = False
    ) -> None:
        delivery.state, delivery.error, delivery.settled = state, error, True
        self._queues[delivery.target].remove(delivery)
        self._dropped.discard(delivery.id)
        self._store.save_delivery(delivery)
        self._store.writer.flush_soon()  # until this is committed, a crash means a marked repeat
        if watcher := self._watchers.pop(delivery.id, None):
            watcher(delivery.receipt(hopeless=hopeless))

    def _record(self, delivery: Outgoing, result: Result, seconds: float) -> None:
        facts: dict[str, object]
        match result:
            case Sent(message_id):
                facts = {"result": "confirmed", "message_id": message_id}
            case Retry(reason, None):
                facts = {"result": "never_left", "reason": reason}
            case Retry(reason, wait):
                facts = {"result": "flood_wait", "reason": reason, "wait_s": wait}
            case Refused(reason, unreachable):
                facts = {"result": "unreachable" if unreachable else "refused", "reason": reason}
            case Unknown(reason, server_error):
                kind = "crash" if result is _CRASH else "server_error" if server_error else "lost"
                facts = {"result": kind, "reason": reason}
        if not isinstance(result, Sent):
            where = {"turn": delivery.turn, "conversation": delivery.target}
            log.warning(
                "Send %d: %s (%s)", delivery.id, facts["result"], result.reason, extra=where
            )
        if delivery.turn:
            self._store.record(
                delivery.turn,
                Moment.ATTEMPT,
                delivery_id=delivery.id,
                part=len(delivery.message_ids),
                repeat=delivery.doubt_since is not None,
                took_s=round(seconds, 3),
                **facts,
            )
            if isinstance(result, Sent) and delivery.intent in (Intent.PROGRESS, Intent.FINAL):
                self._store.mark(delivery.turn, "first_word_at")


def _next_part(delivery: Outgoing, message_id: str | None) -> None:
    delivery.message_ids.append(message_id)
    delivery.lost, delivery.doubt_since = 0, None
