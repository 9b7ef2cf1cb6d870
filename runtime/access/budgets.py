"""Counts the tokens that each person uses in a UTC day, and enforces the daily limits."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import UTC, tzinfo

from .. import notices
from ..store.store import Store
from ..types.agent import Usage
from ..types.messages import Role
from ..types.notice import Notice
from ..utils.clock import Clock, to_timestamp
from ..utils.times import format_duration, format_time
from .roles import AccessControl

_DAY_S = 86_400
_ALL_VISITORS = "visitors"  # counted like one more person


class TokenBudget:
    def __init__(
        self,
        spent: Mapping[tuple[str, str], int],
        access: AccessControl,
        store: Store,
        zone: tzinfo,
        clock: Clock,
    ) -> None:
        self._access = access
        self._store = store
        self._zone = zone
        self._clock = clock
        self._days: defaultdict[str, Counter[str]] = defaultdict(Counter)  # tokens by person
        for (day, person), tokens in spent.items():
            self._count(day, person, tokens)

    @property
    def resets_in_s(self) -> float:
        return _DAY_S - self._clock.now() % _DAY_S

    @property
    def spent_by_visitors(self) -> int:
        """Today's tokens of all visitors together."""
        return self.spent(_ALL_VISITORS)

    def spent(self, person: str) -> int:
        """Return the person's tokens of today."""
        return self._days[self._today()][person]

    def charge(self, person: str, name: str | None, model: str | None, usage: Usage) -> None:
        today, yesterday = self._today(), to_timestamp(self._clock.now() - _DAY_S)[:10]
        for day in [day for day in self._days if day < yesterday]:
            del self._days[day]
        self._count(today, person, usage.input_tokens + usage.output_tokens)
        self._store.add_spending(today, person, name, model, usage)

    def limit(self, person: str) -> int | None:
        """Return the person's daily limit in tokens, or None if they have none."""
        options = self._access.options
        if self._access.is_visitor(person):
            return min(filter(None, (options.visitor_tokens_per_day, options.tokens_per_day)))
        return None if self._access.role(person) is Role.OWNER else options.tokens_per_day

    def refusal(self, person: str | None, *, under_way: bool = False) -> Notice | None:
        """Return the notice for a person who has reached their limit, or None if they have not.

        A turn that is already under way may continue up to twice the person's limit. It does not
        end at the limit for all visitors together.
        """
        if not (person and (limit := self.limit(person))):
            return None
        is_visitor = self._access.is_visitor(person)
        if self.spent(person) >= limit * (2 if under_way else 1):
            name = notices.who(person, self._access.name(person))
            resets = self._resets(UTC if is_visitor else self._zone)  # The zone is the machine's.
            return notices.over_limit(name, limit, resets, under_way=under_way)
        shared_limit = self._access.options.open_tokens_per_day
        if is_visitor and not under_way and self.spent_by_visitors >= shared_limit:
            return notices.visitors_over_limit(shared_limit, self._resets(UTC))
        return None

    def _resets(self, zone: tzinfo) -> str:
        now = self._clock.now()
        midnight = (now // _DAY_S + 1) * _DAY_S
        return f"{format_time(midnight, zone)}, in {format_duration(midnight - now)}"

    def _count(self, day: str, person: str, tokens: int) -> None:
        self._days[day][person] += tokens
        # A blocked visitor has no role, and blocking must not give their tokens back.
        if self._access.is_visitor(person) or not self._access.role(person):
            self._days[day][_ALL_VISITORS] += tokens

    def _today(self) -> str:
        return to_timestamp(self._clock.now())[:10]
