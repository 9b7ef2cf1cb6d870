"""Figures for the turns that started in a stretch of time."""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runtime.store.connection import require_current, visit
from runtime.support.clock import stamp

TIMED_TURNS = """
    SELECT id, conversation, date(started_at) AS day, ended_at, released_by,
        coalesce(outcome, 'open') AS outcome, coalesce(model, 'unknown') AS model,
        model_requests, input_tokens, cached_input_tokens, output_tokens, omitted_finals, reminders,
        round((julianday(first_word_at) - julianday(started_at)) * 86400, 3) AS first_word_s,
        round((julianday(final_at) - julianday(started_at)) * 86400, 3) AS final_s
    FROM turns
"""


@dataclass(frozen=True, slots=True)
class Latency:
    p50: float
    p95: float


@dataclass(frozen=True, slots=True)
class Figures:
    turns: int
    outcomes: dict[str, int]
    released_by: dict[str, int]
    turns_omitting_final: int
    turns_reminded: int
    first_word_s: Latency | None
    final_s: Latency | None
    model_requests: int
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True)
class Stats:
    total: Figures
    by_day: dict[str, Figures]  # UTC days, oldest first
    by_model: dict[str, Figures]  # busiest first
    by_conversation: dict[str, Figures]  # likewise


def stats(database: Path, since: float, until: float | None = None) -> Stats:
    require_current(database)
    window = (stamp(since), "9999" if until is None else stamp(until))
    with visit(database) as db:
        db.row_factory = sqlite3.Row
        rows = db.execute(
            f"{TIMED_TURNS} WHERE started_at >= ? AND started_at < ?", window
        ).fetchall()
    by_day = dict(sorted(_by("day", rows).items()))
    return Stats(_figures(rows), by_day, _by("model", rows), _by("conversation", rows))


def _by(column: str, rows: Sequence[sqlite3.Row]) -> dict[str, Figures]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return {key: _figures(groups[key]) for key in sorted(groups, key=lambda k: -len(groups[k]))}


def _figures(rows: Sequence[sqlite3.Row]) -> Figures:
    def tally(column: str) -> dict[str, int]:
        return dict(Counter(row[column] for row in rows if row[column]).most_common())

    def total(column: str) -> int:
        return sum(row[column] for row in rows)

    return Figures(
        turns=len(rows),
        outcomes=tally("outcome"),
        released_by=tally("released_by"),
        turns_omitting_final=sum(row["omitted_finals"] > 0 for row in rows),
        turns_reminded=sum(row["reminders"] > 0 for row in rows),
        first_word_s=_latency([row["first_word_s"] for row in rows]),
        final_s=_latency([row["final_s"] for row in rows]),
        model_requests=total("model_requests"),
        input_tokens=total("input_tokens"),
        cached_input_tokens=total("cached_input_tokens"),
        output_tokens=total("output_tokens"),
    )


def _latency(seconds: Sequence[float | None]) -> Latency | None:
    """By nearest rank, so that each figure is a time that some turn really took."""
    known = sorted(each for each in seconds if each is not None)
    if not known:
        return None
    return Latency(*(known[math.ceil(len(known) * rank / 100) - 1] for rank in (50, 95)))
