"""What each room has yet to hand in, so that a room that cannot be read holds up no other.

A sync's news of a room joins that room's queue, as entries. Usually the queue is empty again
before the sync token moves. Whatever remains is committed with the token, and tried again later.
"""

from dataclasses import asdict, dataclass, field

from ...runtime.utils.clock import backoff
from ...runtime.utils.memos import POSITION, Memos
from ...runtime.utils.secrets import scrub_json
from .client import Json

TRIES = 4  # after this many failures, a room goes on without what its server does not give
MAX_PAUSE_S = 300
HISTORY_TRIES = 300  # missing history is asked for during about a day


@dataclass(slots=True)
class BacklogEntry:
    """Either events, or a stretch of the room's history that must be fetched first."""

    events: list[Json] = field(default_factory=list)
    end: str | None = None  # the token at which the stretch ends
    start: str | None = None  # where it starts. With none, it starts at the bot's invitation
    known: list[str] = field(default_factory=list)  # ids in the stretch that the sync did give
    late: bool = False  # it is out of its order, so later entries do not wait for it
    failures: int = 0
    failed_at: float = 0

    def wait_s(self, now: float) -> float:
        """Return the time until the next try."""
        if not self.failures or now < self.failed_at:  # the clock may have been set back
            return 0
        return max(
            0, self.failed_at + backoff(self.failures, first=0.25, maximum=MAX_PAUSE_S) - now
        )

    def fail(self, now: float) -> None:
        self.failures, self.failed_at = self.failures + 1, now
        self.late |= bool(self.end) and self.failures >= TRIES


Backlog = dict[str, list[BacklogEntry]]  # by room


def load(memos: Memos, user: str) -> Backlog:
    stored = memos.get(_key(user)) or {}
    return {room: [BacklogEntry(**entry) for entry in entries] for room, entries in stored.items()}


def save(memos: Memos, user: str, backlog: Backlog) -> None:
    stored = {room: [*map(asdict, entries)] for room, entries in backlog.items() if entries}
    if (stored or None) != memos.get(_key(user)):
        memos.set(_key(user), scrub_json(stored) or None)


def wait_s(backlog: Backlog, now: float, most: float) -> float:
    """Return the time until some entry can be tried."""
    for entries in backlog.values():
        first = next((entry for entry in entries if not entry.late), None)
        most = min(
            [most, *(entry.wait_s(now) for entry in entries if entry.late or entry is first)]
        )
    return most


def _key(user: str) -> str:
    """Like the sync token, it is left out of a backup."""
    return f"{POSITION}matrix backlog {user}"
