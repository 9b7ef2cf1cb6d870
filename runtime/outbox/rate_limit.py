"""Keeps outgoing calls within a channel's rate limits, and honours the waits that it demands."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from ..channels import ChannelManager
from ..store.tables import FLOODED
from ..types.channel import Rate
from ..types.messages import Address
from ..utils import limits
from ..utils.clock import Clock
from ..utils.memos import Memos
from ..utils.tasks import Tasks

_FLOOD_LENGTH = "flood length:"  # the prefix of the memos that hold each flood wait's length
_DEFAULT_FLOOD_S = 60
_RESERVED_SHARE = 0.2  # of each rate, which sends to visitors leave for other people
_HEAD_START_S = 0.5  # what other people get when a flood wait ends, as it may cover a whole channel
_FORGET_EVERY_S = 60


class SendRateLimiter:
    """Counts the calls under each of a channel's rates, and tracks flood waits.

    A flood wait is a pause that the chat service demands after too many calls. It is stored in
    memos, so it outlasts a restart.
    """

    def __init__(self, channels: ChannelManager, memos: Memos, clock: Clock, tasks: Tasks) -> None:
        self._channels = channels
        self._memos = memos
        self._clock = clock
        self._tasks = tasks
        self._calls: defaultdict[Rate, deque[float]] = defaultdict(deque)
        self._forgot_at = clock.monotonic()
        self._visitor_sends = {
            channel.name: asyncio.Semaphore(limits.VISITOR_SENDS) for channel in channels
        }
        for key, until in memos.under(FLOODED).items():
            self._start_flood_wait(
                key, min(until - clock.now(), memos.get(_FLOOD_LENGTH + key) or _DEFAULT_FLOOD_S)
            )

    @asynccontextmanager
    async def sending(self, address: Address, *, to_visitor: bool) -> AsyncIterator[None]:
        """Wait until a message may be sent to this address in the block, and count it as sent.

        Sends to visitors take turns, and leave part of each rate unused. So however many of them
        wait, a send to anyone else is behind a few at most.
        """
        delay_s = partial(self._visitor_delay if to_visitor else self._delay, address)
        if to_visitor and (delay := delay_s()) > 0:
            await self._clock.sleep(delay)  # A chat's own wait must not use up a turn.
        async with self._visitor_sends[address.channel] if to_visitor else nullcontext():
            while (delay := delay_s()) > 0:
                await self._clock.sleep(delay)
            self._record_call(address)
            yield

    def try_acquire_spare(self, address: Address) -> bool:
        """Count an optional call and return True, unless that could delay a real message."""
        if has_capacity := self._delay(address, spare=2) <= 0:
            self._record_call(address)
        return has_capacity

    def record_flood_wait(self, address: Address, seconds: float) -> None:
        key = self._channels[address].flood_key(address)
        self._start_flood_wait(key, max(seconds, self.flood_remaining_s(address)))

    def flood_remaining_s(self, address: Address) -> float:
        key = self._channels[address].flood_key(address)
        if (until := self._memos.get(FLOODED + key)) is None:
            return 0
        remaining: float = min(until - self._clock.now(), self._memos.get(_FLOOD_LENGTH + key))
        if remaining <= 0:
            self._end_flood_wait(key, until)
        return max(0, remaining)

    def _start_flood_wait(self, key: str, seconds: float) -> None:
        """Store a flood wait. A timer also ends it, in case the time of day is set back."""
        until = self._clock.now() + seconds
        self._memos.set(FLOODED + key, until)
        self._memos.set(_FLOOD_LENGTH + key, seconds)
        self._tasks.call_later(max(0, seconds), partial(self._end_flood_wait, key, until))

    def _end_flood_wait(self, key: str, until: float) -> None:
        if self._memos.get(FLOODED + key) == until:
            self._memos.set(FLOODED + key, None)
            self._memos.set(_FLOOD_LENGTH + key, None)

    def _visitor_delay(self, address: Address) -> float:
        head_start_s = _HEAD_START_S if self.flood_remaining_s(address) else 0
        return self._delay(address, share=_RESERVED_SHARE) + head_start_s

    def _delay(self, address: Address, *, spare: int = 0, share: float = 0) -> float:
        """Return the seconds until a call may be made, with that much of each rate unused."""
        now, delay = self._clock.now(), self.flood_remaining_s(address)
        for rate in self._channels[address].rates(address):
            calls = self._calls[rate]
            # The upper bound forgets calls from before the clock was set back.
            while calls and not now - rate.seconds < calls[0] <= now:
                calls.popleft()
            if len(calls) >= (usable := max(1, rate.count - spare - int(rate.count * share))):
                delay = max(delay, calls[-usable] + rate.seconds - now, 0.001)
        return delay

    def _record_call(self, address: Address) -> None:
        for rate in self._channels[address].rates(address):
            self._calls[rate].append(self._clock.now())
        if self._clock.monotonic() - self._forgot_at >= _FORGET_EVERY_S:
            self._forget_quiet_rates()

    def _forget_quiet_rates(self) -> None:
        """Drop the rates that have no recent call, since each chat has rates of its own."""
        now, self._forgot_at = self._clock.now(), self._clock.monotonic()
        for rate, calls in list(self._calls.items()):
            if not calls or calls[-1] + rate.seconds <= now:
                del self._calls[rate]
