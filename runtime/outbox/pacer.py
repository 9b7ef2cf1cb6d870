"""Keeps calls within a channel's rates, and holds a chat for as long as its flood wait lasts."""

from collections import defaultdict, deque

from runtime.protocols.channel import Channel, Rate
from runtime.protocols.messages import Address
from runtime.support.clock import Clock
from runtime.support.memos import Memos


class Pacer:
    def __init__(self, channel: Channel, memos: Memos, clock: Clock) -> None:
        self._channel = channel
        self._memos = memos
        self._clock = clock
        self._calls: defaultdict[Rate, deque[float]] = defaultdict(deque)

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
        self._memos.set(
            flood_key(address), self._clock.now() + max(seconds, self.flood_left(address))
        )

    def flood_left(self, address: Address) -> float:
        until: float = self._memos.get(flood_key(address)) or 0
        return max(0, until - self._clock.now())

    def _delay(self, address: Address, spare: int) -> float:
        now, delay = self._clock.now(), self.flood_left(address)
        for rate in self._channel.rates(address):
            calls = self._calls[rate]
            # The upper bound forgets calls from before the clock was set back.
            while calls and not now - rate.seconds < calls[0] <= now:
                calls.popleft()
            if len(calls) + spare >= rate.count:
                delay = max(delay, calls[0] + rate.seconds - now if calls else 0, 0.001)
        return delay

    def _spend(self, address: Address) -> None:
        for rate in self._channel.rates(address):
            self._calls[rate].append(self._clock.now())


def flood_key(address: Address) -> str:
    """Telegram counts by chat, whatever the topic."""
    return f"flood:{address.channel}:{address.chat}"
