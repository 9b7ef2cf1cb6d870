"""How much of the server's rate is left, so that what can be done without delays no answer."""

from ...runtime.utils.clock import Clock

BURST, EVERY_S = 10, 5  # Synapse's default, which counts all of an account's rooms together
KEPT = 2  # for answers
_OVERDRAWN = 4  # further than a wrong estimate would go


class TokenBucket:
    """An estimate. It holds back no answer: only the server's own flood wait does."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._left, self._at = float(BURST), clock.now()

    def has(self, events: int) -> bool:
        return self._refilled() >= events

    def spend(self) -> None:
        """For an event that the server has taken. One that allows more is believed."""
        self._left = self._refilled() - 1
        if self._left < -_OVERDRAWN:
            self._left = BURST

    def exhaust(self, wait_s: float) -> None:
        """The event that is due when the wait ends belongs to the answer that met it."""
        self._left, self._at = -min(BURST, wait_s / EVERY_S), self._clock.now()

    def _refilled(self) -> float:
        now = self._clock.now()
        self._left, self._at = min(BURST, self._left + max(0, now - self._at) / EVERY_S), now
        return self._left
