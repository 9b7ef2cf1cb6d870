"""Tells the owners when a model keeps ending its turns without using the `message` tool."""

import logging
from collections import defaultdict, deque

from .. import notices
from ..outbox.alerts import Alerts

log = logging.getLogger(__name__)

RECENT_TURNS = 10
TOO_MANY = 5  # reminders in the recent turns
REPORT_EVERY_S = 7 * 24 * 3600
_REPORTED = "reported reminders:"  # a memo for each model, with the time of its last report


class ReminderTracker:
    """Counts the reminders in each model's recent turns, since the bot started."""

    def __init__(self, alerts: Alerts) -> None:
        self._alerts = alerts
        self._recent: dict[str, deque[bool]] = defaultdict(lambda: deque(maxlen=RECENT_TURNS))

    def record(self, model: str, *, reminded: bool) -> None:
        """Count one turn, and tell the owners if its reminder is one too many."""
        recent = self._recent[model]
        recent.append(reminded)
        if not reminded or sum(recent) < TOO_MANY:
            return
        notice = notices.many_reminders(model, sum(recent), len(recent))
        if self._alerts.report(_REPORTED + model, notice, REPORT_EVERY_S) is not None:
            log.warning("%s", notices.words(notice))
