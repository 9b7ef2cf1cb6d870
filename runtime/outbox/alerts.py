"""Tells the owners what only they can mend. All that they hear unasked about problems starts here.

A *fault* has a beginning and an end, such as a dead login. Each owner is alerted once when it
opens, and told once when it closes. Its record is a memo, which is committed together with those
messages, so a restart repeats nothing. A *report* is about something with no end that the bot could
see, such as a cause that was kept from a visitor, and is repeated at most once in a given period.

A fault that returns within `STEADY_S` of its end is flapping. The owners hear that it is back, and
then nothing until it has stayed away for that long.
"""

import asyncio
import logging
import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import tzinfo
from enum import StrEnum
from functools import partial
from typing import Protocol

from pydantic import TypeAdapter, ValidationError

from .. import notices
from ..store.records import OutboxEntry
from ..store.store import Store
from ..types.messages import Address, Receipt, Send, State
from ..types.notice import Notice
from ..utils.clock import Clock
from ..utils.secrets import scrub_json
from ..utils.tasks import Tasks
from ..utils.text import escape_markdown
from ..utils.times import format_time
from .outbox import Outbox

log = logging.getLogger(__name__)

STEADY_S = 3600
REPORT_EVERY_S = 3600  # how often the owners hear of one cause that was kept from visitors
FORGET_AFTER_S = 7 * 86_400  # for a fault that is no longer seen, as when its worker is retired
OWN_NOTICE_S = 60  # an owner who has just written may be about to get a notice of their own

_FAULT = "fault:"  # a memo for each fault
_VISITORS_CAUSE = "reported to owners:"  # a memo for each notice's key, with its last report's time


class Cause(StrEnum):
    """A kind of fault. Its notices are `fault_CAUSE` and `mended_CAUSE`. The values are public."""

    LOGIN = "login"
    USAGE_LIMIT = "usage_limit"
    NO_CREDIT = "no_credit"
    PROVIDER = "provider"
    AGENT = "agent"
    SANDBOX = "sandbox"
    CHANNEL = "channel"
    TEMPORAL = "temporal"
    DISK = "disk"
    STORE = "store"
    AUDIT = "audit"


@dataclass(frozen=True)
class Fault:
    """Describes a fault. It is stored and outlives /forget, so it must quote no conversation."""

    cause: Cause
    subject: str = ""  # which agent or channel has it
    slots: dict[str, str] = field(default_factory=dict)  # Markdown, for both of its notices
    advice: Notice | None = None  # fills the slot {notice}
    covers: tuple[str, ...] = ()  # the keys of the notices with which people meet it in a chat
    ends_at: float | None = None  # when it ends by itself, if that is known

    @property
    def notice(self) -> Notice:
        return Notice(f"fault_{self.cause}", self.slots, self.advice)


@dataclass
class _Record:
    """A fault, and what each owner knows of it."""

    fault: Fault
    opened_at: float
    seen_at: float
    closed_at: float | None = None
    flapping: bool = False
    alerted: dict[str, int | None] = field(default_factory=dict)  # with each alert's delivery id
    witnesses: set[str] = field(default_factory=set)  # got a notice about it in their own turn
    refused: set[str] = field(default_factory=set)  # their channel would not take the alert


_RECORD = TypeAdapter(_Record)


class Owners(Protocol):
    """The part of `AccessControl` that finds the owners."""

    def owners(self) -> list[str]: ...
    def private_chat(self, person: str) -> Address | None: ...
    def visitor_at(self, address: Address) -> str | None: ...


class Alerts:
    """Keeps the faults, and sends every owner what is due, each on their own channel."""

    def __init__(
        self, people: Owners, outbox: Outbox, store: Store, zone: tzinfo, clock: Clock, tasks: Tasks
    ) -> None:
        self._people = people
        self._outbox = outbox
        self._store = store
        self._zone = zone
        self._clock = clock
        self._tasks = tasks
        self._records: dict[str, _Record] = {}
        for key, stored in store.memos.under(_FAULT).items():
            with suppress(ValidationError):  # A fault that is still there opens again.
                self._records[key] = _RECORD.validate_python(stored)
        self._wrote_at: dict[str, float] = {}  # for the owners whose alert was refused
        self._unsettled: set[int] = set()
        self._all_settled = asyncio.Event()

    # Faults

    def faults(self) -> list[Fault]:
        """Return the faults that are open now."""
        return [record.fault for record in self._records.values() if record.closed_at is None]

    def is_open(self, cause: Cause, subject: str = "") -> bool:
        record = self._records.get(_key(cause, subject))
        return record is not None and record.closed_at is None

    def open(self, fault: Fault, witnesses: Collection[str] = ()) -> None:
        """Record that a fault is present, and alert the owners who do not know of it.

        `witnesses` are owners who get a notice about it anyway. Call this as often as it is seen.
        """
        now, old = self._clock.now(), self._records.get(_key(fault.cause, fault.subject))
        if old and old.closed_at is None:
            is_same = old.fault.ends_at == fault.ends_at and old.witnesses.issuperset(witnesses)
            if is_same and now - old.seen_at < STEADY_S:
                return
        else:
            log.warning("%s", notices.words(fault.notice))
        if old and (old.closed_at is None or old.flapping):
            record = old
            record.fault, record.seen_at, record.closed_at = fault, now, None
        else:
            record = _Record(fault, now, now, flapping=old is not None)
            if not old and any(self._was_reported(_VISITORS_CAUSE + key) for key in fault.covers):
                record.alerted = dict.fromkeys(self._chats())
        record.witnesses.update(witnesses)
        self._alert(record)
        self._save(record)

    def close(self, cause: Cause, subject: str = "", witnesses: Collection[str] = ()) -> None:
        """Record that a fault is over, if it is open, and tell the owners who knew of it.

        `witnesses` are owners who see that in their own turn. They are told only if they have had
        an alert, which promised it.
        """
        if not self.is_open(cause, subject):
            return
        record = self._records[_key(cause, subject)]
        record.closed_at = self._clock.now()
        log.info("%s", notices.words(_mended(record.fault)))
        if not record.flapping:
            self._announce_end(record, record.alerted.keys() | record.witnesses - {*witnesses})
        self._save(record)

    def review(self) -> None:
        """Do what time has made due. Call this regularly."""
        now = self._clock.now()
        for key, record in [*self._records.items()]:
            if record.closed_at is not None and now - record.closed_at >= STEADY_S:
                if record.flapping:
                    self._announce_end(record, record.alerted.keys() | record.witnesses)
                self._delete(key)
            elif record.closed_at is None and now >= (record.fault.ends_at or math.inf):
                self.close(record.fault.cause, record.fault.subject)
            elif now - record.seen_at >= FORGET_AFTER_S:
                self._delete(key)
            elif record.closed_at is None and self._alert(record):
                self._save(record)

    def owners_in(self, chat: Address, people: Collection[str | None]) -> set[str]:
        """Return the owners whose private chat this is, or who are among these people."""
        return {
            owner
            for owner, private in self._chats().items()
            if owner in people or private.whole_chat == chat.whole_chat
        }

    def on_input(self, person: str | None) -> None:
        """Note that a person has written. Telegram lets a bot write to someone only after that."""
        if person and any(person in record.refused for record in self._records.values()):
            self._wrote_at.setdefault(person, self._clock.monotonic())

    def restore(self, unsent: Iterable[OutboxEntry]) -> None:
        """Watch the alerts that were still in the outbox when the bot last stopped."""
        ids = {number for record in self._records.values() for number in record.alerted.values()}
        for entry in unsent:
            if entry.delivery.id in ids:
                self._watch(entry)

    async def flush(self, timeout_s: float) -> None:
        """Wait up to `timeout_s` for the alerts to go out, before the bot exits."""
        if self._unsettled:
            await self._clock.wait(timeout_s, self._all_settled)
            with suppress(TimeoutError):
                async with self._clock.timeout(timeout_s):
                    await self._store.commit()

    def _alert(self, record: _Record) -> bool:
        """Alert each owner who can be reached and does not know yet. Return whether any was."""
        key = "alert_again" if record.flapping else "alert"
        time = escape_markdown(format_time(record.opened_at, self._zone))
        notice = Notice(key, {"time": time}, record.fault.notice)
        due = {
            owner: chat
            for owner, chat in self._chats().items()
            if owner not in record.alerted and owner not in record.witnesses
            if owner not in record.refused or self._has_written(owner)
        }
        for owner, chat in due.items():
            record.refused.discard(owner)
            record.alerted[owner] = None
            if record.fault.cause is Cause.STORE:  # The outbox must commit before it sends.
                message = Send(self._outbox.audience.full_words(notice))
                self._tasks.spawn(self._outbox.send_until_settled(chat, message))
            else:
                entry = self._outbox.notify(chat, notice)
                record.alerted[owner] = entry.delivery.id
                self._watch(entry)
        return bool(due)

    def _has_written(self, owner: str) -> bool:
        wrote_at = self._wrote_at.get(owner)
        return wrote_at is not None and self._clock.monotonic() - wrote_at >= OWN_NOTICE_S

    def _watch(self, entry: OutboxEntry) -> None:
        self._unsettled.add(entry.delivery.id)
        self._all_settled.clear()
        self._outbox.watch(entry, partial(self._on_settled, entry.delivery.id))

    def _on_settled(self, number: int, receipt: Receipt) -> None:
        self._unsettled.discard(number)
        if not self._unsettled:
            self._all_settled.set()
        for record in self._records.values() if receipt.state is State.FAILED else ():
            for owner in [owner for owner, sent in record.alerted.items() if sent == number]:
                log.warning("The owner %s cannot be alerted until they write to the bot.", owner)
                del record.alerted[owner]
                record.refused.add(owner)
                self._wrote_at.pop(owner, None)
                self._save(record)

    def _announce_end(self, record: _Record, told: Collection[str]) -> None:
        for owner, chat in self._chats().items():
            if owner in told:
                self._outbox.notify(chat, _mended(record.fault))

    def _save(self, record: _Record) -> None:
        key = _key(record.fault.cause, record.fault.subject)
        self._records[key] = record
        self._store.memos.set(_FAULT + key, scrub_json(_RECORD.dump_python(record, mode="json")))

    def _delete(self, key: str) -> None:
        del self._records[key]
        self._store.memos.set(_FAULT + key, None)

    # Reports

    def report(self, memo: str, notice: Notice, every_s: float) -> Sequence[OutboxEntry] | None:
        """Send the owners a notice, and return its deliveries.

        Return None if it was sent within `every_s`. The memo of this name holds that time.
        """
        if self._was_reported(memo, every_s):
            return None
        self._store.memos.set(memo, self._clock.now())
        return [self._outbox.notify(chat, notice) for chat in self._chats().values()]

    def report_hidden_cause(self, chat: Address, cause: Notice) -> None:
        """Report a cause that was kept from a visitor, unless it belongs to a known fault."""
        log.warning(
            "A visitor was not told: %s", notices.words(cause), extra={"conversation": chat}
        )
        if any(cause.key in fault.covers for fault in self.faults()):
            return
        visitor = self._people.visitor_at(chat) or str(chat)
        # The report holds no name, as the owner's own copy of it outlives /forget.
        report = Notice("visitor_problem", {"visitor": escape_markdown(visitor)}, cause)
        for entry in self.report(_VISITORS_CAUSE + cause.key, report, REPORT_EVERY_S) or ():
            self._store.mark_as_report(entry, chat)  # A provider's error may quote the visitor.

    def _was_reported(self, memo: str, within_s: float = REPORT_EVERY_S) -> bool:
        last = self._store.memos.get(memo)
        return last is not None and 0 <= self._clock.now() - last < within_s

    def _chats(self) -> dict[str, Address]:
        """Return the private chat of each owner who has one."""
        people = self._people
        return {owner: chat for owner in people.owners() if (chat := people.private_chat(owner))}


def _key(cause: Cause, subject: str) -> str:
    return f"{cause}:{subject}"


def _mended(fault: Fault) -> Notice:
    return Notice(f"mended_{fault.cause}", fault.slots)
