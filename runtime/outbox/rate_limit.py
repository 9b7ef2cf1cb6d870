"""Keeps calls within a channel's rates, and holds a chat for as long as its flood wait lasts."""

from collections import defaultdict, deque
from functools import partial

from ..channels import ChannelManager
from ..store.tables import FLOODED
from ..types.channel import Rate
from ..types.messages import Address
from ..utils.clock import Clock
from ..utils.memos import Memos
from ..utils.tasks import Tasks

_LENGTH = "flood length:"  # memos: how long each flood wait was asked to be
_UNKNOWN_LENGTH_S = 60


class SendRateLimiter:
    def __init__(self, channels: ChannelManager, memos: Memos, clock: Clock, tasks: Tasks) -> None:
        self._channels = channels
        self._memos = memos
        self._clock = clock
        self._tasks = tasks
        self._calls: defaultdict[Rate, deque[float]] = defaultdict(deque)
        for key, until in memos.under(FLOODED).items():
            self._hold(key, min(until - clock.now(), memos.get(_LENGTH + key) or _UNKNOWN_LENGTH_S))

    async def wait(self, address: Address) -> None:
        """Until a message may go to this address. It then counts as sent."""
        while (delay := self._delay(address, spare=0)) > 0:
            await self._clock.sleep(delay)
        self._spend(address)

    def take_spare(self, address: Address) -> bool:
        """Room for a call that can be done without, if it will delay no real message."""
        if room := self._delay(address, spare=2) <= 0:
            self._spend(address)
        return room

    def flood(self, address: Address, seconds: float) -> None:
        key = self._channels[address].flood_key(address)
        self._hold(key, max(seconds, self.flood_left(address)))

    def flood_left(self, address: Address) -> float:
        key = self._channels[address].flood_key(address)
        if (until := self._memos.get(FLOODED + key)) is None:
            return 0
        left: float = min(until - self._clock.now(), self._memos.get(_LENGTH + key))
        if left <= 0:
            self._lift(key, until)
        return max(0, left)

    def _hold(self, key: str, seconds: float) -> None:
        """The time of day can be set back, so a timer ends the wait too."""
        until = self._clock.now() + seconds
        self._memos.set(FLOODED + key, until)
        self._memos.set(_LENGTH + key, seconds)
        self._tasks.call_later(max(0, seconds), partial(self._lift, key, until))

    def _lift(self, key: str, until: float) -> None:
        if self._memos.get(FLOODED + key) == until:
            self._memos.set(FLOODED + key, None)
            self._memos.set(_LENGTH + key, None)

    def _delay(self, address: Address, spare: int) -> float:
        now, delay = self._clock.now(), self.flood_left(address)
        for rate in self._channels[address].rates(address):
            calls = self._calls[rate]
            # The upper bound forgets calls from before the clock was set back.
            while calls and not now - rate.seconds < calls[0] <= now:
                calls.popleft()
            if len(calls) >= max(1, rate.count - spare):
                delay = max(delay, calls[0] + rate.seconds - now if calls else 0, 0.001)
        return delay

    def _spend(self, address: Address) -> None:
        for rate in self._channels[address].rates(address):
            self._calls[rate].append(self._clock.now())
