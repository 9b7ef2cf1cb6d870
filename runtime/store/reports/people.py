"""Reports each person's tokens and their cost, and who allowed which requests."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from sqlmodel import Session, col, func, select

from ...utils.clock import to_timestamp
from ...utils.prices import cost_usd
from ..connection import open_database
from ..matching import fold
from ..schema import require_current
from ..tables import ApprovalRow, InboxRow, ModelSpendingRow, SpendingRow

DAYS = 30
_RECENT_INPUTS = 5000
_SENDERS = 50


@dataclass(frozen=True, slots=True)
class Tokens:
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int
    cost_usd: float | None  # None if no model has a known price
    unpriced_tokens: int  # the tokens that the cost leaves out

    @property
    def total(self) -> int:
        """The tokens that count towards `access.tokens_per_day`."""
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, slots=True)
class Spending:
    name: str | None  # the latest
    today: Tokens  # the UTC day
    last_30_days: Tokens  # today included


def by_person(database: Path, now: float) -> dict[str, Spending]:
    """Return each person's spending by their id, with the highest first."""
    require_current(database)
    with open_database(database) as db:
        return spending(db, now)


def spending(
    db: Session, now: float, *, person: str | None = None, limit: int | None = None
) -> dict[str, Spending]:
    """Return the spending of one person or of all from an open database, with the highest first."""
    today, first = to_timestamp(now)[:10], first_day(now)
    in_period = col(SpendingRow.day).between(first, today)
    total = func.sum(SpendingRow.input_tokens + SpendingRow.output_tokens)
    ranked = select(SpendingRow.person).where(in_period).group_by(SpendingRow.person)
    if person:
        ranked = ranked.where(SpendingRow.person == person)
    ranked = ranked.order_by(total.desc()).limit(limit)
    query = select(SpendingRow).where(in_period, col(SpendingRow.person).in_(ranked))
    days: defaultdict[str, list[SpendingRow]] = defaultdict(list)
    for row in db.exec(query.order_by(col(SpendingRow.day))):
        days[row.person].append(row)
    parts: defaultdict[str, list[ModelSpendingRow]] = defaultdict(list)
    by_model = select(ModelSpendingRow).where(col(ModelSpendingRow.day).between(first, today))
    for part in db.exec(by_model.where(col(ModelSpendingRow.person).in_(ranked))):
        parts[part.person].append(part)
    by_id = {
        who: Spending(
            rows[-1].name,
            _sum([row for row in rows if row.day == today], parts[who]),
            _sum(rows, parts[who]),
        )
        for who, rows in days.items()
    }
    return dict(sorted(by_id.items(), key=lambda item: -item[1].last_30_days.total))


def senders(database: Path, also: str | None) -> dict[str, str | None]:
    """Return the name of the people who wrote last, and of `also`, by their id."""
    latest = select(InboxRow.person, InboxRow.sender).order_by(col(InboxRow.id).desc())
    with open_database(database) as db:
        recent = db.exec(latest.limit(_RECENT_INPUTS)).all()
    latest_names = dict(reversed(recent))
    chosen = [*dict.fromkeys(person for person, _ in recent if person)][:_SENDERS]
    names = {person: latest_names.get(person) for person in [also, *chosen] if person}
    return dict(sorted(names.items(), key=lambda item: fold(item[1] or item[0])))


def first_day(now: float) -> str:
    """Return the first UTC day that the spending report covers."""
    return to_timestamp(max(0, now - (DAYS - 1) * 86_400))[:10]


def approvals(
    database: Path, *, since: float | None = None, person: str | None = None, limit: int
) -> list[ApprovalRow]:
    """Return the latest approvals, oldest first. `person` must have asked or decided them."""
    require_current(database)
    query = select(ApprovalRow).where(ApprovalRow.asked_at >= to_timestamp(since or 0))
    if person:
        query = query.where(
            (col(ApprovalRow.asked_by) == person) | (col(ApprovalRow.decided_by) == person)
        )
    with open_database(database) as db:
        return [*reversed(db.exec(query.order_by(col(ApprovalRow.id).desc()).limit(limit)).all())]


def _sum(rows: list[SpendingRow], parts: list[ModelSpendingRow]) -> Tokens:
    """Add up a person's days, and price the parts that belong to those days."""
    days, costs = {row.day for row in rows}, []
    unpriced = sum(row.input_tokens + row.output_tokens for row in rows)
    for part in (part for part in parts if part.day in days):
        counts = (part.input_tokens, part.cached_input_tokens, part.output_tokens)
        if (cost := cost_usd(part.model, part.day, part.requests, *counts)) is not None:
            costs.append(cost)
            unpriced -= part.input_tokens + part.output_tokens
    return Tokens(
        sum(row.input_tokens for row in rows),
        sum(row.cached_input_tokens for row in rows),
        sum(row.output_tokens for row in rows),
        round(sum(costs), 6) if costs else None,
        unpriced,
    )
