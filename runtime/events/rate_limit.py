"""Limits how often each event source reaches the model, so that a loop cannot spend without end."""

from collections import defaultdict, deque
from collections.abc import Iterable

from ..types.messages import Address
from ..utils.clock import Clock
from ..utils.memos import Memos

HOUR_S = 3600


class SourceRateLimiter:
    """A sliding one-hour window for each event source.

    Joining a running turn counts like starting one. Otherwise two agents that answer each other
    could keep a single turn running forever.
    """

    def __init__(
        self, per_hour: int, history: Iterable[tuple[str, float]], memos: Memos, clock: Clock
    ) -> None:
        self.per_hour = per_hour
        self._memos = memos
        self._clock = clock
        self._times: defaultdict[str, deque[float]] = defaultdict(lambda: deque(maxlen=per_hour))
        for source, when in history:
            self._times[source].append(when)

    def count(self, source: str) -> None:
        """Record that events from this source have just been given to the model."""
        self._times[source].append(self._clock.now())

    def wait_s(self, source: str) -> float:
        """Return the seconds until this source may reach the model again, or 0 if it may now."""
        times = self._times[source]
        if len(times) < self.per_hour:
            return 0
        now = self._clock.now()
        if times[-1] > now:  # the clock was set back, which must not lengthen the wait
            set_back_s = times[-1] - now
            times.extend([when - set_back_s for when in times])
        return max(0, times[0] + HOUR_S - now)

    async def wait_for_capacity(self, source: str) -> None:
        while wait := self.wait_s(source):
            await self._clock.sleep(wait)

    def should_notify(self, conversation: Address, source: str) -> bool:
        """Record that a source is at its limit, and return whether to tell the chat.

        The chat is told once for as long as the source stays at its limit, not every hour.
        """
        key, now = f"capped:{conversation}:{source}", self._clock.now()
        last: float | None = self._memos.get(key)
        self._memos.set(key, now)
        return last is None or now - last > 2 * HOUR_S


def reset_notices(memos: Memos, chat: str) -> None:
    """Forget which limits a chat and its topics were told of, so that they are told again."""
    for prefix in (f"capped:{chat}:", f"capped:{chat}/"):
        for rest in memos.under(prefix):
            memos.set(prefix + rest, None)
