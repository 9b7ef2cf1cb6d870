"""How much of the server's rate is left, so that what can be done without delays no answer."""

from runtime.support.clock import Clock

BURST, EVERY_S = 10, 5  # Synapse's default, which counts all of an account's rooms together
KEPT = 2  # for answers


class Allowance:
    """An estimate. It holds back no answer: only the server's own flood wait does."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._left, self._at = float(BURST), clock.now()

    def can_spare(self, events: int = 1) -> bool:
        return self._refilled() >= KEPT + events

    def spend(self) -> None:
        self._left = max(0, self._refilled() - 1)

    def exhaust(self, wait_s: float) -> None:
        self._left, self._at = -wait_s / EVERY_S, self._clock.now()

    def _refilled(self) -> float:
        now = self._clock.now()
        self._left, self._at = min(BURST, self._left + max(0, now - self._at) / EVERY_S), now
        return self._left
