"""Lays out a turn's timeline as a waterfall chart, and adds up where its time went."""

from collections import Counter
from dataclasses import dataclass

from ..runtime.store.reports.history import TurnDetail
from ..runtime.utils.clock import from_timestamp
from .timeline import TimelineEntry, entries

# An instant counts for the first lane that is busy in it: a tool call also spans
# the approval or the send that it waits for, and a send can outlast a restart.
_SPENT_ON = {
    "down": "Bot down",
    "ask": "People",
    "model": "Model",
    "send": "Sending",
    "tool": "Tools",
}


@dataclass(frozen=True, slots=True)
class Bar:
    """One timeline entry, placed on the time axis."""

    entry: TimelineEntry
    nested: bool
    left: float  # percent of the axis
    width: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Share:
    """The part of a turn's time that was spent on one kind of work."""

    lane: str
    name: str
    left: float
    width: float
    seconds: float


@dataclass(frozen=True, slots=True)
class Waterfall:
    seconds: float
    bars: list[Bar]
    shares: list[Share]


def waterfall(detail: TurnDetail) -> Waterfall:
    listed, now = entries(detail), detail.until
    began = from_timestamp(detail.turn.started_at)
    ends = [now if item.end is None else item.end for item in listed]
    ends += [item.start for item in listed]
    ended = max([began + 0.001, *ends, *([] if detail.turn.ended_at else [now])])
    whole = ended - began

    def bar(entry: TimelineEntry, nested: bool) -> Bar:
        start = max(began, entry.start)
        seconds = max(0, min(ended, ended if entry.end is None else entry.end) - start)
        return Bar(entry, nested, 100 * (start - began) / whole, 100 * seconds / whole, seconds)

    bars = [bar(item, item is not entry) for entry in listed for item in (entry, *entry.attempts)]
    return Waterfall(whole, bars, _shares(bars, whole))


def _shares(bars: list[Bar], whole: float) -> list[Share]:
    """Divide the turn's time among the lanes, counting each instant only once."""
    edges = [(100.0, "turn", 0)]
    for bar in bars:
        edges += [(bar.left, bar.entry.lane, 1), (bar.left + bar.width, bar.entry.lane, -1)]
    busy: Counter[str] = Counter()
    widths = dict.fromkeys([*_SPENT_ON, "turn"], 0.0)
    last = 0.0
    for at, lane, change in sorted(edges):
        widths[next((name for name in _SPENT_ON if busy[name]), "turn")] += at - last
        busy[lane] += change
        last = at
    shares, left = [], 0.0
    for lane, width in widths.items():
        if (seconds := whole * width / 100) >= 0.0005:
            shares.append(Share(lane, _SPENT_ON.get(lane, "Other"), left, width, seconds))
            left += width
    return shares
