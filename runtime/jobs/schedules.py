"""A recurring prompt from a `[schedules.NAME]` section of config.toml, and when it is next due."""

from collections.abc import Callable

from cronsim import CronSimError

from ..config import ScheduleOptions
from ..events import event
from ..types.messages import Address, Inbound
from ..utils.errors import LastwordError
from ..utils.memos import Memos
from ..utils.times import named_zone
from .due_time import next_cron_time


class Schedule:
    """A configured schedule. The constructor raises `LastwordError` if its settings are wrong.

    `due` is the first time after `counted_at` that the cron rule matches. `counted_at` is stored
    in a memo, so that a time that passes while the bot is down is still due at the next start.
    """

    def __init__(
        self,
        name: str,
        options: ScheduleOptions,
        default_target: Callable[[], Address | None],
        now: float,
    ) -> None:
        self.name = name
        self.source = event.SCHEDULE_PREFIX + name
        self._options = options
        self._default_target = default_target
        self._memo_key = f"schedule:{name}"
        self._rule = f"{options.cron} {options.timezone}"
        try:
            self._zone = named_zone(options.timezone)
        except ValueError as error:
            raise LastwordError(f"schedules.{name}.timezone: {error}.") from None
        try:
            self._count_from(now)
        except CronSimError as error:
            raise LastwordError(
                f"schedules.{name}.cron: {options.cron!r}: {str(error).lower()}. "
                'Give minute, hour, day, month and weekday, as in "0 9 * * MON-FRI".'
            ) from None
        if not (target := options.target or default_target()):
            raise LastwordError(
                f"schedules.{name} has nowhere to send its prompt. "
                "Set its target, or allow a person to chat with the bot."
            )
        self._initial_target = target

    def load(self, memos: Memos, now: float) -> None:
        """Restore the schedule's due time from its memo. A new or changed one starts from `now`."""
        match memos.get(self._memo_key):
            case {"rule": self._rule, "since": float(since) | int(since)}:
                self._count_from(since)
            case _:
                self.reschedule(memos, now)

    def reschedule(self, memos: Memos, since: float) -> None:
        """Make the schedule due at its first time after `since`, and store that."""
        self._count_from(since)
        memos.set(self._memo_key, {"rule": self._rule, "since": since})

    def due_event(self) -> Inbound:
        target = self._options.target or self._default_target() or self._initial_target
        return event.scheduled(self.name, target, self._options.prompt, self.due.isoformat())

    def _count_from(self, since: float) -> None:
        self.due = next_cron_time(self._options.cron, self._zone, since)
        self.counted_at = since
