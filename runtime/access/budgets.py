"""Counts the tokens that each person uses in a UTC day, and enforces `access.tokens_per_day`."""

from collections import Counter
from collections.abc import Mapping
from datetime import tzinfo

from .. import notices
from ..store.store import Store
from ..types.agent import Usage
from ..types.messages import Role
from ..types.notice import Notice
from ..utils.clock import Clock, to_timestamp
from ..utils.times import format_duration, format_time
from .roles import AccessControl

_DAY_S = 86_400


class TokenBudget:
    def __init__(
        self,
        spent: Mapping[tuple[str, str], int],
        access: AccessControl,
        store: Store,
        zone: tzinfo,
        clock: Clock,
    ) -> None:
        self._spent = Counter(spent)  # by day and person
        self._access = access
        self._store = store
        self._zone = zone
        self._clock = clock

    def charge(self, person: str, name: str | None, usage: Usage) -> None:
        self._spent[self._today(), person] += usage.input_tokens + usage.output_tokens
        self._store.add_spending(self._today(), person, name, usage)

    def limit(self, person: str) -> int | None:
        """Return the person's daily limit in tokens, or None if they have none."""
        is_owner = self._access.role(person) is Role.OWNER
        return None if is_owner else self._access.options.tokens_per_day

    def refusal(self, person: str | None, *, under_way: bool = False) -> Notice | None:
        """Return the notice for a person who has reached their limit, or None if they have not.

        A turn that is already under way may continue up to twice the limit.
        """
        if not (person and (limit := self.limit(person))):
            return None
        if self._spent[self._today(), person] < limit * (2 if under_way else 1):
            return None
        now = self._clock.now()
        midnight = (now // _DAY_S + 1) * _DAY_S
        resets = f"{format_time(midnight, self._zone)}, in {format_duration(midnight - now)}"
        name = notices.who(person, self._access.name(person))
        return notices.over_limit(name, limit, resets, under_way=under_way)

    def _today(self) -> str:
        return to_timestamp(self._clock.now())[:10]
