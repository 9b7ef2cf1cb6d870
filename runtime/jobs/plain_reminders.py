"""Delivers plain reminders, which are jobs whose text goes to the chat as it is.

A plain reminder needs no turn and no model, so no limit, outage or long turn can make it late.
"""

from .. import notices
from ..events.rate_limit import SourceRateLimiter
from ..outbox.outbox import Outbox
from ..store.records import InboxItem, OutboxEntry
from ..store.store import Store


class PlainReminders:
    def __init__(self, outbox: Outbox, rate_limiter: SourceRateLimiter, store: Store) -> None:
        self._outbox = outbox
        self._rate_limiter = rate_limiter
        self._store = store
        self._unsent: dict[int | None, OutboxEntry] = {}  # by job

    def deliver(self, item: InboxItem) -> None:
        """Send the reminder and settle its input, in one commit."""
        inbound = item.inbound
        self._unsent = {job: entry for job, entry in self._unsent.items() if not entry.settled}
        if inbound.job in self._unsent:
            self._store.drop([item], "its previous reminder was still on its way")
        elif not inbound.addressed and self._is_too_frequent(item):
            self._store.drop([item], "its person's repeating reminders were at their hourly limit")
        else:
            notice = notices.reminder(inbound)
            entry = self._outbox.notify(inbound.conversation, notice, restored=item.restored)
            self._store.settle([item], reply=entry.delivery.id)
            self._unsent[inbound.job] = entry

    def _is_too_frequent(self, item: InboxItem) -> bool:
        """Count a repeating reminder, unless its person has reached the hourly limit."""
        limiter, address = self._rate_limiter, item.inbound.conversation
        source = f"reminders:{item.inbound.person}"
        if not limiter.wait_s(source):
            limiter.count(source)
            return False
        if limiter.should_notify(address, source):
            self._outbox.mention(address, notices.jobs_rate_limited(limiter.per_hour))
        return True
