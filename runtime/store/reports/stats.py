"""Computes statistics about the turns in a period: outcomes, latencies, tokens and cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from operator import itemgetter
from pathlib import Path
from typing import Any

from sqlalchemy import ColumnElement, func, select
from sqlmodel import col

from ...utils.clock import from_timestamp, to_timestamp
from ...utils.prices import cost_usd
from ..connection import open_database
from ..schema import require_current
from ..tables import TurnRow

_Row = Mapping[Any, Any]  # a row of `TIMED_TURNS`


def _seconds_until(moment: object) -> ColumnElement[float]:
    return func.round((func.julianday(moment) - func.julianday(TurnRow.started_at)) * 86_400, 3)


TIMED_TURNS = select(
    col(TurnRow.id),
    col(TurnRow.conversation),
    col(TurnRow.ended_at),
    col(TurnRow.released_by),
    col(TurnRow.model_requests),
    col(TurnRow.input_tokens),
    col(TurnRow.cached_input_tokens),
    col(TurnRow.output_tokens),
    col(TurnRow.omitted_finals),
    col(TurnRow.reminders),
    col(TurnRow.started_at),
    func.coalesce(TurnRow.agent, "unknown").label("agent"),
    func.coalesce(TurnRow.outcome, "open").label("outcome"),
    func.coalesce(TurnRow.model, "unknown").label("model"),
    _seconds_until(TurnRow.first_word_at).label("first_word_s"),
    _seconds_until(TurnRow.final_at).label("final_s"),
)


@dataclass(frozen=True, slots=True)
class Latency:
    p50: float
    p95: float


@dataclass(frozen=True, slots=True)
class Figures:
    """The statistics of one group of turns."""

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
    cost_usd: float | None  # None if no model has a known price
    unpriced_tokens: int  # the tokens that the cost leaves out


@dataclass(frozen=True, slots=True)
class Stats:
    total: Figures
    by_day: dict[str, Figures]  # oldest first
    by_model: dict[str, Figures]  # busiest first, as are those below
    by_conversation: dict[str, Figures]
    by_channel: dict[str, Figures]
    by_agent: dict[str, Figures]


def stats(database: Path, since: float, until: float | None = None, *, zone: tzinfo = UTC) -> Stats:
    """Return the statistics of the turns that started in a period. Days are counted in `zone`."""
    require_current(database)
    query = TIMED_TURNS.where(col(TurnRow.started_at) >= to_timestamp(since))
    if until is not None:
        query = query.where(col(TurnRow.started_at) < to_timestamp(until))
    with open_database(database) as db:
        turns = db.connection().execute(query).mappings().all()
    rows = [{**turn, "cost_usd": turn_cost(turn)} for turn in turns]

    def day(row: _Row) -> str:
        return str(datetime.fromtimestamp(from_timestamp(row["started_at"]), zone).date())

    return Stats(
        total=_figures(rows),
        by_day=dict(sorted(_by(day, rows).items())),
        by_model=_by(itemgetter("model"), rows),
        by_conversation=_by(itemgetter("conversation"), rows),
        by_channel=_by(lambda row: row["conversation"].partition(":")[0], rows),
        by_agent=_by(itemgetter("agent"), rows),
    )


def turn_cost(turn: _Row) -> float | None:
    """Return the estimated cost of a turn's own requests, or None if its model is unknown."""
    counts = (turn["input_tokens"], turn["cached_input_tokens"], turn["output_tokens"])
    return cost_usd(turn["model"], turn["started_at"][:10], turn["model_requests"], *counts)


def _by(group_of: Callable[[_Row], str], rows: Sequence[_Row]) -> dict[str, Figures]:
    """Group the rows, and return each group's figures, with the largest group first."""
    groups = defaultdict(list)
    for row in rows:
        groups[group_of(row)].append(row)
    return {key: _figures(groups[key]) for key in sorted(groups, key=lambda k: -len(groups[k]))}


def _figures(rows: Sequence[_Row]) -> Figures:
    def tally(column: str) -> dict[str, int]:
        return dict(Counter(row[column] for row in rows if row[column]).most_common())

    def total(column: str) -> int:
        return sum(row[column] for row in rows)

    costs = [row["cost_usd"] for row in rows if row["cost_usd"] is not None]
    unpriced = [row for row in rows if row["cost_usd"] is None]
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
        cost_usd=round(sum(costs), 6) if costs else None,
        unpriced_tokens=sum(row["input_tokens"] + row["output_tokens"] for row in unpriced),
    )


def _latency(seconds: Sequence[float | None]) -> Latency | None:
    """Return nearest-rank percentiles, so that each one is a time that some turn really took."""
    known = sorted(value for value in seconds if value is not None)
    if not known:
        return None
    return Latency(*(known[math.ceil(len(known) * rank / 100) - 1] for rank in (50, 95)))
