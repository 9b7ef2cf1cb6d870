"""Chooses the words of a notice for its chat, so that a visitor learns nothing about the bot.

A visitor reads only prompts/visitors.md. A notice that has no section there becomes the section
`unavailable`, and its real words go to the owners. A new notice is therefore hidden from visitors
until someone writes words for them.
"""

import logging
from typing import Protocol

from .. import notices
from ..prompting.templates import PromptTemplates
from ..types.messages import Address
from ..types.notice import Notice
from ..utils.clock import Clock
from ..utils.memos import Memos
from ..utils.text import escape_markdown

log = logging.getLogger(__name__)

REPORT_EVERY_S = 3600  # how often the owners hear of one kind of problem
_REPORTED = "reported to owners:"  # a memo for each notice's key, with the time of its last report


class People(Protocol):
    """The part of `AccessControl` that says who reads a chat."""

    def visitor_at(self, address: Address) -> str | None: ...
    def may_be_visitors(self, address: Address) -> bool: ...
    def owners(self) -> list[str]: ...
    def private_chat(self, person: str) -> Address | None: ...


class Audience:
    """Picks a notice's text for its reader, and reports visitors' problems to the owners."""

    def __init__(
        self, people: People, templates: PromptTemplates, memos: Memos, clock: Clock
    ) -> None:
        self._people = people
        self._templates = templates
        self._memos = memos
        self._clock = clock

    def is_visitor(self, chat: Address) -> bool:
        return self._people.may_be_visitors(chat)

    def may_read(self, chat: Address, notice: Notice) -> bool:
        """Return whether the notice has words of its own for this chat."""
        return not self.is_visitor(chat) or self._has_visitor_text(notice)

    def words(self, chat: Address, notice: Notice) -> str:
        """Return the notice as this chat may read it."""
        return self._visitor_text(notice) if self.is_visitor(chat) else self.full_words(notice)

    def full_words(self, notice: Notice) -> str:
        """Return the notice as anyone except a visitor reads it."""
        return notices.words(notice, self._templates)

    def reports(self, chat: Address, notice: Notice) -> dict[Address, Notice]:
        """Log a cause that is kept from a visitor, and return the reports now due to the owners."""
        if not (self.is_visitor(chat) and (cause := self._hidden_cause(notice))):
            return {}
        log.warning(
            "A visitor was not told: %s", notices.words(cause), extra={"conversation": chat}
        )
        if not self.claim_report(_REPORTED + cause.key, REPORT_EVERY_S):
            return {}
        visitor = self._people.visitor_at(chat) or str(chat)
        # The report holds no name, as the owner's own copy of it outlives /forget.
        report = Notice("visitor_problem", {"visitor": escape_markdown(visitor)}, cause)
        return dict.fromkeys(self.owners_chats(), report)

    def claim_report(self, memo: str, every_s: float) -> bool:
        """Return whether a report to the owners is due, and if so record its time in that memo."""
        now, last = self._clock.now(), self._memos.get(memo)
        if last is not None and 0 <= now - last < every_s:
            return False
        self._memos.set(memo, now)
        return True

    def owners_chats(self) -> list[Address]:
        """Return the private chat of each owner who has one."""
        return list(filter(None, map(self._people.private_chat, self._people.owners())))

    def _has_visitor_text(self, notice: Notice) -> bool:
        return f"visitors.{notice.key}" in self._templates

    def _visitor_text(self, notice: Notice) -> str:
        if not self._has_visitor_text(notice):
            return self._templates("visitors.unavailable")
        inner = self._visitor_text(notice.inner) if notice.inner else ""
        return self._templates(f"visitors.{notice.key}", **notice.slots, notice=inner)

    def _hidden_cause(self, notice: Notice) -> Notice | None:
        """Return the part of a visitor's notice that the owners need to hear, if any."""
        if notice.for_owners or not self._has_visitor_text(notice):
            return notice
        return self._hidden_cause(notice.inner) if notice.inner else None
