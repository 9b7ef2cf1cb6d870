"""Counts each person's tokens, and holds them to `access.tokens_per_day`. Days are UTC."""

from collections import Counter
from collections.abc import Mapping
from datetime import tzinfo

from .. import notices
from ..store.store import Store
from ..types.agent import Usage
from ..types.messages import Role
from ..utils.clock import Clock, to_timestamp
from ..utils.times import format_duration, format_time
from .roles import AccessControl

_DAY_S = 86_400


class TokenBudget:
    def __init__(
        self,
        spent: Mapping[tuple[str, str], int],
        roster: AccessControl,
        store: Store,
        zone: tzinfo,
        clock: Clock,
    ) -> None:
        self._spent = Counter(spent)  # by day and person
        self._roster = roster
        self._store = store
        self._zone = zone
        self._clock = clock

    def charge(self, person: str, name: str | None, usage: Usage) -> None:
        self._spent[self._today(), person] += usage.input_tokens + usage.output_tokens
        self._store.add_spending(self._today(), person, name, usage)

    def limit(self, person: str) -> int | None:
        is_owner = self._roster.role(person) is Role.OWNER
        return None if is_owner else self._roster.options.tokens_per_day

    def refusal(self, person: str | None, *, under_way: bool = False) -> str | None:
        """The notice for one who is past the limit. A turn under way may go on to twice that."""
        if not (person and (limit := self.limit(person))):
            return None
        if self._spent[self._today(), person] < limit * (2 if under_way else 1):
            return None
        now = self._clock.now()
        midnight = (now // _DAY_S + 1) * _DAY_S
        resets = f"{format_time(midnight, self._zone)}, in {format_duration(midnight - now)}"
        name = notices.who(person, self._roster.name(person))
        return notices.over_limit(name, limit, resets, under_way=under_way)

    def _today(self) -> str:
        return to_timestamp(self._clock.now())[:10]
