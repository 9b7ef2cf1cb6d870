"""Formats the statistics, each person's spending and the audit as text for the terminal."""

from collections.abc import Mapping, Sequence

from ..formatting import amount, cost, count, duration, one_line, person, share
from ..runtime.store.reports.audit import Audit
from ..runtime.store.reports.people import Spending
from ..runtime.store.reports.stats import Figures, Latency, Stats
from ..runtime.utils.clock import to_timestamp
from ..runtime.utils.prices import COST_NOTE

_PEOPLE_SHOWN = 30
_GROUPS_SHOWN = 20
_INPUT_OUTCOMES = {
    "in_flight": "in flight",
    "notice": "ended in a notice",
    "unreachable": "could not be reached",
}


def stats_text(stats: Stats, since: float) -> str:
    total = stats.total
    heading = f"{count(total.turns, 'turn')} since {to_timestamp(since)[:16]} UTC"
    if not total.turns:
        return heading
    cached = share(total.cached_input_tokens, total.input_tokens)
    facts = {
        "Outcomes": _shares(total.outcomes),
        "Released by": _shares(total.released_by),
        "Omitted final": _part(total.turns_omitting_final, total.turns),
        "Needed reminder": _part(total.turns_reminded, total.turns),
        "First word": _latency(total.first_word_s, "p50 {}, p95 {}"),
        "Final": _latency(total.final_s, "p50 {}, p95 {}"),
        "Model requests": f"{total.model_requests:,}",
        "Tokens": f"{total.input_tokens:,} in ({cached} cached), {total.output_tokens:,} out",
    }
    if total.cost_usd is not None:
        facts["Cost"] = f"{cost(total)}. {COST_NOTE}"
    return "\n\n".join(
        [
            heading,
            "\n".join(f"{name:17}{value}" for name, value in facts.items()),
            _table("DAY", stats.by_day, limit=len(stats.by_day)),
            _table("MODEL", stats.by_model),
            _table("CONVERSATION", stats.by_conversation),
        ]
    )


def spending_text(people: Mapping[str, Spending]) -> str:
    rows = [["TOKENS BY PERSON", "TODAY", "CACHED", "COST", "LAST 30 DAYS", "CACHED", "COST"]]
    for id, spent in list(people.items())[:_PEOPLE_SHOWN]:
        rows.append([person(id, spent.name)])
        for period in (spent.today, spent.last_30_days):
            rows[-1] += [
                f"{period.total:,}",
                share(period.cached_input_tokens, period.input_tokens),
                cost(period),
            ]
    more = len(people) - _PEOPLE_SHOWN
    lines = [*_aligned(rows), *([f"… {more:,} more in --json"] if more > 0 else [])]
    return "\n".join(lines) if people else ""


def audit_text(report: Audit) -> str:
    outcome_counts = ", ".join(
        f"{number:,} {_INPUT_OUTCOMES.get(outcome, outcome)}"
        for outcome, number in report.inputs.items()
    )
    inputs = count(sum(report.inputs.values()), "input") + (
        f": {outcome_counts}." if outcome_counts else "."
    )
    for reason, number in report.dropped.items():
        inputs += f"\nDropped {count(number, 'input')}: {one_line(reason)}"
    for reason, number in report.unreachable.items():
        inputs += f"\nCould not reply to {count(number, 'input')}: {one_line(reason)}"
    for noun, outcomes in (("job", report.jobs), ("background command", report.background)):
        if outcomes:
            counts = ", ".join(f"{number:,} {one_line(name)}" for name, number in outcomes.items())
            inputs += f"\n{count(sum(outcomes.values()), noun)}: {counts}."
    if not report.findings:
        return f"{inputs}\nNo findings: the promise holds."
    findings = [one_line(str(finding)) for finding in report.findings]
    return "\n".join([*findings, "", inputs, f"{count(len(findings), 'finding')}."])


def _part(part: int, whole: int) -> str:
    return f"{part:,} ({share(part, whole)})"


def _shares(counts: Mapping[str, int]) -> str:
    whole = sum(counts.values())
    return ", ".join(f"{name} {_part(part, whole)}" for name, part in counts.items()) or "-"


def _latency(latency: Latency | None, form: str = "{} / {}") -> str:
    return form.format(duration(latency.p50), duration(latency.p95)) if latency else "-"


def _table(title: str, groups: Mapping[str, Figures], limit: int = _GROUPS_SHOWN) -> str:
    heading = [title, "TURNS", "ANSWERED", "FAILED", "OMITTED", "REMINDED"]
    heading += ["FIRST P50/P95", "FINAL P50/P95", "IN", "CACHED", "OUT", "COST"]
    rows = [heading, *(_row(name, figures) for name, figures in list(groups.items())[:limit])]
    lines = _aligned(rows)
    if len(groups) > limit:
        lines.append(f"… {len(groups) - limit:,} more in --json")
    return "\n".join(lines)


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
        for name, *cells in rows
    ]


def _row(name: str, figures: Figures) -> Sequence[str]:
    outcomes = [figures.outcomes.get(outcome, 0) for outcome in ("answered", "failed")]
    counts = [figures.turns, *outcomes, figures.turns_omitting_final, figures.turns_reminded]
    return [
        one_line(name, 40),
        *(f"{number:,}" for number in counts),
        _latency(figures.first_word_s),
        _latency(figures.final_s),
        amount(figures.input_tokens),
        share(figures.cached_input_tokens, figures.input_tokens),
        amount(figures.output_tokens),
        cost(figures),
    ]
