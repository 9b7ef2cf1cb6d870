"""Lays out the daily statistics as stacked column charts for the inspection page."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..formatting import amount, duration
from ..runtime.store.reports.history import OUTCOMES
from ..runtime.store.reports.stats import Figures, Latency, Stats


@dataclass(frozen=True, slots=True)
class Block:
    """The part of one column that belongs to one series."""

    series: str
    top: float  # percent of the chart's height, from above
    height: float


@dataclass(frozen=True, slots=True)
class Column:
    day: str
    figures: dict[str, str]  # by series
    blocks: list[Block]

    @property
    def label(self) -> str:
        return f"{self.day}: " + ", ".join(map(" ".join, self.figures.items()))


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    series: Sequence[str]
    ticks: list[str]  # from the top down
    columns: list[Column]

    @property
    def of_outcomes(self) -> bool:
        return self.series == OUTCOMES


def charts(stats: Stats, days: Sequence[str]) -> list[Chart]:
    """Return the charts of outcomes, tokens and latencies, with one column for each day."""

    def chart(
        title: str,
        series: Sequence[str],
        read: Callable[[Figures], Sequence[float]],
        *,
        seconds: bool = False,
    ) -> Chart:
        values = {day: read(stats.by_day[day]) if day in stats.by_day else () for day in days}
        return _chart(title, series, values, seconds)

    return [
        chart("Outcomes", OUTCOMES, lambda f: [f.outcomes.get(outcome, 0) for outcome in OUTCOMES]),
        chart("Tokens", ("cached", "uncached", "output"), _tokens),
        chart("Time to first word", ("p50", "p95"), lambda f: _ranks(f.first_word_s), seconds=True),
        chart("Time to the final", ("p50", "p95"), lambda f: _ranks(f.final_s), seconds=True),
    ]


def _tokens(figures: Figures) -> Sequence[float]:
    cached = figures.cached_input_tokens
    return cached, figures.input_tokens - cached, figures.output_tokens


def _ranks(latency: Latency | None) -> Sequence[float]:
    return (latency.p50, latency.p95) if latency else ()


def _chart(
    title: str, series: Sequence[str], values: dict[str, Sequence[float]], seconds: bool
) -> Chart:
    """Lay out one chart. Counts are stacked, whereas a latency's block ends at its own value."""
    format_tick = duration if seconds else amount
    tops = {
        day: [value if seconds else sum(row[: n + 1]) for n, value in enumerate(row)]
        for day, row in values.items()
    }
    highest = max((row[-1] for row in tops.values() if row), default=0)
    unit = 1 if not seconds else 0.001 if highest < 1 else 1 if highest <= 120 else 60
    top = 2 * unit * _round_up(highest / unit / 2)
    columns = []
    for day, row in values.items():
        spans = zip(series, [0, *tops[day]], tops[day], strict=False)
        blocks = [
            Block(name, 100 - 100 * high / top, 100 * (high - low) / top)
            for name, low, high in spans
            if high > low
        ]
        exact = duration if seconds else "{:,}".format
        figures = {name: exact(value) for name, value in zip(series, row, strict=False) if value}
        columns.append(Column(day, figures, blocks))
    return Chart(title, series, [format_tick(top), format_tick(top / 2), "0"], columns)


def _round_up(value: float) -> int:
    """Round up to a whole number that reads well on an axis."""
    size: int = 10 ** math.floor(math.log10(max(1, value)))
    steps = (math.ceil(size * step) for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10))
    return next(step for step in steps if step >= value)
