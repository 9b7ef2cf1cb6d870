"""Chooses the words of a notice for its chat, so that a visitor learns nothing about the bot.

A visitor reads only prompts/visitors.md. A notice that has no section there becomes the section
`unavailable`, and its real words go to the owners. A new notice is therefore hidden from visitors
until someone writes words for them.
"""

from typing import Protocol

from .. import notices
from ..prompting.templates import PromptTemplates
from ..types.messages import Address
from ..types.notice import Notice


class People(Protocol):
    """The part of `AccessControl` that says who reads a chat."""

    def may_be_visitors(self, address: Address) -> bool: ...
    def is_members_chat(self, address: Address) -> bool: ...


class Audience:
    """Picks a notice's text for its reader, and finds what it keeps from a visitor."""

    def __init__(self, people: People, templates: PromptTemplates) -> None:
        self._people = people
        self._templates = templates

    def is_visitor(self, chat: Address) -> bool:
        return self._people.may_be_visitors(chat)

    def is_member_alone(self, chat: Address) -> bool:
        """Return whether the chat's only reader is a member or an owner."""
        return self._people.is_members_chat(chat)

    def may_read(self, chat: Address, notice: Notice) -> bool:
        """Return whether the notice has words of its own for this chat."""
        return not self.is_visitor(chat) or self._has_visitor_text(notice)

    def words(self, chat: Address, notice: Notice) -> str:
        """Return the notice as this chat may read it."""
        return self._visitor_text(notice) if self.is_visitor(chat) else self.full_words(notice)

    def full_words(self, notice: Notice) -> str:
        """Return the notice as anyone except a visitor reads it."""
        return notices.words(notice, self._templates)

    def hidden_cause(self, chat: Address, notice: Notice) -> Notice | None:
        """Return the part of a notice that this chat is not told and the owners need to hear."""
        return self._hidden_cause(notice) if self.is_visitor(chat) else None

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
