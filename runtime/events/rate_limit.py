"""Caps how often one source's events reach the model, so that a loop cannot spend without end."""

from collections import defaultdict, deque
from collections.abc import Iterable

from ..types.messages import Address
from ..utils.clock import Clock
from ..utils.memos import Memos

HOUR_S = 3600


class SourceRateLimiter:
    """A steer counts like a turn: two agents could keep one turn going for ever."""

    def __init__(
        self, per_hour: int, earlier: Iterable[tuple[str, float]], memos: Memos, clock: Clock
    ) -> None:
        self.per_hour = per_hour
        self._memos = memos
        self._clock = clock
        self._handovers: defaultdict[str, deque[float]] = defaultdict(
            lambda: deque(maxlen=per_hour)
        )
        for source, when in earlier:
            self._handovers[source].append(when)

    def count(self, source: str) -> None:
        self._handovers[source].append(self._clock.now())

    def wait_s(self, source: str) -> float:
        handovers = self._handovers[source]
        if len(handovers) < self.per_hour:
            return 0
        now = self._clock.now()
        if handovers[-1] > now:  # the clock was set back, which must not make the wait longer
            back = handovers[-1] - now
            handovers.extend([when - back for when in handovers])
        return max(0, handovers[0] + HOUR_S - now)

    async def wait_for_capacity(self, source: str) -> None:
        while wait := self.wait_s(source):
            await self._clock.sleep(wait)

    def should_notify(self, conversation: Address, source: str) -> bool:
        """A source that stays at its cap is one piece of news, not one an hour."""
        key, now = f"capped:{conversation}:{source}", self._clock.now()
        last: float | None = self._memos.get(key)
        self._memos.set(key, now)
        return last is None or now - last > 2 * HOUR_S
