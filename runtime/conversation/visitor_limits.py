"""Refuses a visitor's input that is past one of their limits, before it costs anything.

A person who stays past a limit gets one notice, which is the last word for all that they send
meanwhile. So a flood of messages causes no flood of notices, and is not stored. The counts are
stored, and survive a restart.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from .. import notices
from ..access.budgets import TokenBudget
from ..access.roles import AccessControl
from ..outbox.outbox import Outbox
from ..store.access import LimitNotice, VisitorCounts
from ..store.records import InboxItem
from ..store.store import Store
from ..types.messages import Inbound, Kind
from ..types.notice import Notice
from ..utils import limits
from ..utils.clock import Clock
from ..utils.times import format_duration
from .visitor_slots import VisitorSlots

HOUR_S = 3600
_NOTICE_S = 600  # how long one notice covers a limit that has no set end
_ESSENTIAL_COMMANDS = ("stop", "forget")
_SENT_BY_PEOPLE = (Kind.MESSAGE, Kind.COMMAND, Kind.PRESS)


class VisitorLimits:
    def __init__(
        self,
        access: AccessControl,
        budget: TokenBudget,
        slots: VisitorSlots,
        outbox: Outbox,
        store: Store,
        home: Path,
        clock: Clock,
    ) -> None:
        self._access = access
        self._budget = budget
        self._slots = slots
        self._outbox = outbox
        self._store = store
        self._counts = store.visitors
        self._home = home
        self._clock = clock

    def applies_to(self, item: InboxItem) -> bool:
        return self._access.is_visitor(item.inbound.person)

    def is_already_refused(self, inbound: Inbound) -> bool:
        """Return whether a visitor is still past a limit, and has had the notice for this input."""
        person = inbound.person
        if not (person and self._access.is_visitor(person)) or inbound.kind not in _SENT_BY_PEOPLE:
            return False
        counts = self._current(person)
        if "messages" in counts.notices and self._is_past_hourly_limit(inbound, counts):
            return True
        if "crowded" in counts.notices and self._is_crowded(0) and not _is_essential(inbound):
            return True
        is_message = inbound.kind is Kind.MESSAGE
        return is_message and "tokens" in counts.notices and bool(self._budget.refusal(person))

    def refuse(self, item: InboxItem, waiting: int) -> bool:
        """Count what a visitor has sent. If it is past a limit, answer it and return True.

        `waiting` is the number of inputs that already wait in its conversation.
        """
        inbound, person = item.inbound, item.inbound.person
        if not (person and self.applies_to(item)) or inbound.kind is Kind.JOB:
            return False
        counts = self._current(person)
        if item.id <= counts.last_input:  # It was counted before a restart, or before it was held.
            return False
        is_message, is_essential = inbound.kind is Kind.MESSAGE, _is_essential(inbound)
        if is_message and self.refuse_over_budget(item):
            return True
        if self._is_past_hourly_limit(inbound, counts):
            per_hour = self._access.options.messages_per_hour
            left_s = counts.hour_began_at + HOUR_S - self._clock.now()
            notice = notices.hourly_limit(per_hour, format_duration(left_s))
            return self._answer(item, "messages", notice, left_s)
        if not is_essential and self._is_crowded(
            waiting + self._outbox.waiting(inbound.conversation)
        ):
            return self._answer(item, "crowded", notices.CROWDED)
        counts = self._counts[person] = replace(
            counts, inputs=counts.inputs + 1, last_input=item.id
        )
        if is_message and self._refuse_oversized(item):
            return True
        if is_message and counts.notices:  # The next refusal is news again.
            self._counts[person] = replace(counts, notices={})
        return False

    def refuse_over_budget(self, item: InboxItem) -> bool:
        """Refuse a visitor's input if their tokens, or those of all visitors, are used up."""
        notice = self._budget.refusal(item.inbound.person)
        return bool(notice and self._answer(item, "tokens", notice, self._budget.resets_in_s))

    def file_bytes(self, item: InboxItem) -> int | None:
        """Return the size limit for each of the input's files, or None if it is no visitor's."""
        return self._access.options.visitor_file_bytes if self.applies_to(item) else None

    def refuse_file(self, item: InboxItem) -> bool:
        """Answer a message that has a file which is too large, and return True."""
        notice = notices.file_too_large(self._access.options.visitor_file_bytes)
        return self._answer(item, "file", notice)

    def drop_expired(self) -> None:
        """Delete the counts of people whose hour is over, unless a notice or a wait goes on."""
        for person in list(self._counts):
            counts = self._current(person)
            if not (counts.inputs or counts.notices or self._slots.turns.is_waiting(person)):
                del self._counts[person]

    def _is_past_hourly_limit(self, inbound: Inbound, counts: VisitorCounts) -> bool:
        reserve = limits.VISITOR_RESERVE if _is_essential(inbound) else 0
        return counts.inputs >= self._access.options.messages_per_hour + reserve

    def _refuse_oversized(self, item: InboxItem) -> bool:
        inbound, most_bytes = item.inbound, self._access.options.visitor_file_bytes
        # A file whose size the channel does not know is checked again once it is downloaded.
        if any((attachment.size or 1) > most_bytes for attachment in inbound.attachments):
            return self.refuse_file(item)
        if inbound.attachments and shutil.disk_usage(self._home).free < limits.VISITOR_FREE_BYTES:
            return self._answer(item, "disk", notices.DISK_LOW)
        if len(inbound.text) + len(inbound.quote or "") > limits.VISITOR_MESSAGE_CHARS:
            return self._answer(item, "length", notices.TOO_LONG)
        return False

    def _is_crowded(self, own_backlog: int) -> bool:
        """Return whether too much waits. Half of the room is for people with nothing waiting."""
        backlog = self._slots.waiting_inputs + self._outbox.unsent
        return backlog >= limits.VISITOR_BACKLOG // (2 if own_backlog else 1)

    def _answer(
        self, item: InboxItem, limit: str, notice: Notice, lasts_s: float = _NOTICE_S
    ) -> bool:
        """Settle the input with this limit's notice, sending that only once. Return True."""
        inbound, person = item.inbound, item.inbound.person or ""
        counts = self._current(person)
        if not (sent := counts.notices.get(limit)):
            entry = self._outbox.notify(inbound.conversation, notice, reply_to=inbound.message_id)
            sent = LimitNotice(entry.delivery.id, self._clock.now() + lasts_s)
            self._counts[person] = replace(counts, notices={**counts.notices, limit: sent})
        self._store.settle_with_notice(item, sent.delivery, "its sender was past a limit")
        return True

    def _current(self, person: str) -> VisitorCounts:
        """Return the person's counts, without what has expired. An hour begins with an input."""
        now = self._clock.now()
        counts = self._counts.get(person) or VisitorCounts(now)
        standing = {limit: sent for limit, sent in counts.notices.items() if now < sent.until}
        # The absolute value means that a clock which is set back far shuts nobody out for long.
        if abs(now - counts.hour_began_at) >= HOUR_S:
            return VisitorCounts(now, 0, counts.last_input, standing)
        return replace(counts, notices=standing)


def _is_essential(inbound: Inbound) -> bool:
    """Return whether the input may stop work or delete data, which a limit must not prevent."""
    if inbound.kind is Kind.COMMAND:
        return inbound.text.partition(" ")[0] in _ESSENTIAL_COMMANDS
    return inbound.kind is Kind.PRESS
