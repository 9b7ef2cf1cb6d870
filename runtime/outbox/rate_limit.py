"""Keeps outgoing calls within a channel's rate limits, and honours the waits that it demands."""

from collections import defaultdict, deque
from functools import partial

from ..channels import ChannelManager
from ..store.tables import FLOODED
from ..types.channel import Rate
from ..types.messages import Address
from ..utils.clock import Clock
from ..utils.memos import Memos
from ..utils.tasks import Tasks

_FLOOD_LENGTH = "flood length:"  # the prefix of the memos that hold each flood wait's length
_DEFAULT_FLOOD_S = 60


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
        for key, until in memos.under(FLOODED).items():
            self._start_flood_wait(
                key, min(until - clock.now(), memos.get(_FLOOD_LENGTH + key) or _DEFAULT_FLOOD_S)
            )

    async def acquire(self, address: Address) -> None:
        """Wait until a message may be sent to this address, and count it as sent."""
        while (delay := self._delay(address, spare=0)) > 0:
            await self._clock.sleep(delay)
        self._record_call(address)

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

    def _delay(self, address: Address, spare: int) -> float:
        """Return the seconds until a call may be made, with `spare` calls of each rate unused."""
        now, delay = self._clock.now(), self.flood_remaining_s(address)
        for rate in self._channels[address].rates(address):
            calls = self._calls[rate]
            # The upper bound forgets calls from before the clock was set back.
            while calls and not now - rate.seconds < calls[0] <= now:
                calls.popleft()
            if len(calls) >= max(1, rate.count - spare):
                delay = max(delay, calls[0] + rate.seconds - now if calls else 0, 0.001)
        return delay

    def _record_call(self, address: Address) -> None:
        for rate in self._channels[address].rates(address):
            self._calls[rate].append(self._clock.now())
