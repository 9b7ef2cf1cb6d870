"""Stores each room's unprocessed events, so that an unreadable room does not block the others.

Each sync adds a room's new events to that room's queue. Usually the queue is empty again before the
sync token advances. Whatever remains is committed with the token, and retried later.
"""

from dataclasses import asdict, dataclass, field

from ...runtime.utils.clock import backoff
from ...runtime.utils.memos import POSITION, Memos
from ...runtime.utils.secrets import scrub_json
from .client import Json

TRIES = 4  # after this many failures, a room continues without what the server cannot supply
MAX_PAUSE_S = 300
HISTORY_TRIES = 300  # missing history is retried for about a day


@dataclass(slots=True)
class BacklogEntry:
    """A batch of events, or a range of the room's history that must be fetched first."""

    events: list[Json] = field(default_factory=list)
    end: str | None = None  # the token at which the range ends
    start: str | None = None  # the token at which it starts. None means the bot's invitation
    known: list[str] = field(default_factory=list)  # events in the range that the sync included
    late: bool = False  # it is processed out of order, so later entries do not wait for it
    failures: int = 0
    failed_at: float = 0

    def wait_s(self, now: float) -> float:
        """Return the seconds until this entry may be retried."""
        if not self.failures or now < self.failed_at:  # the clock may have been set back
            return 0
        return max(
            0, self.failed_at + backoff(self.failures, first=0.25, maximum=MAX_PAUSE_S) - now
        )

    def fail(self, now: float) -> None:
        """Record a failed attempt. A range that keeps failing stops blocking the later entries."""
        self.failures, self.failed_at = self.failures + 1, now
        self.late |= bool(self.end) and self.failures >= TRIES


Backlog = dict[str, list[BacklogEntry]]  # by room


def load(memos: Memos, user: str) -> Backlog:
    stored = memos.get(_key(user)) or {}
    return {room: [BacklogEntry(**entry) for entry in entries] for room, entries in stored.items()}


def save(memos: Memos, user: str, backlog: Backlog) -> None:
    """Store the backlog with its secrets masked, if it has changed."""
    stored = {room: [*map(asdict, entries)] for room, entries in backlog.items() if entries}
    if (stored or None) != memos.get(_key(user)):
        memos.set(_key(user), scrub_json(stored) or None)


def wait_s(backlog: Backlog, now: float, maximum: float) -> float:
    """Return the seconds until any entry may be retried, but no more than `maximum`."""
    for entries in backlog.values():
        first = next((entry for entry in entries if not entry.late), None)
        maximum = min(
            [maximum, *(entry.wait_s(now) for entry in entries if entry.late or entry is first)]
        )
    return maximum


def _key(user: str) -> str:
    """Return the memo's key. Its prefix keeps it out of backups, like the sync token."""
    return f"{POSITION}matrix backlog {user}"
