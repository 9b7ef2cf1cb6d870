"""Defines a *card*, the chat message that asks for an approval or an answer, and its wording."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from ..store.records import OutboxEntry
from ..types.agent import Question
from ..types.approval import Verdict
from ..types.messages import Address, Inbound, Origin
from ..utils.text import code_block, escape_invisible, escape_markdown

Details = Sequence[tuple[str, str]]  # pairs of a label and a text

# The buttons of an approval.
ALLOW = "Allow"
ALLOW_ALWAYS = "Allow for this conversation"
ALLOW_IN_PROJECT = "Allow for this project"
DENY = "Deny"

# The labels that replace the buttons when a card closes.
VERDICTS = {
    ALLOW: "Allowed",
    ALLOW_ALWAYS: "Allowed for this conversation",
    ALLOW_IN_PROJECT: "Allowed for this project",
    DENY: "Denied",
}
EXPIRED = "Expired"
REASSIGNED = "Passed to another owner"
UNDELIVERED = "Not delivered"
WITHDRAWN = "No longer needed"

_INLINE_CHARS = 200  # a longer detail gets a code block


class NoAnswer(StrEnum):
    """The reason why no person decided a request. Each value is a section of prompts/notes.md."""

    EXPIRED = "approval_expired"
    UNDELIVERED = "approval_undelivered"
    LEFT_OPEN = "approval_left_open"
    PLANNING = "approval_in_plan"


@dataclass(frozen=True, slots=True)
class Decision:
    """The result of a request for approval."""

    verdict: Verdict
    by: Inbound | None = None  # the button press or message that decided
    for_project: bool = False
    no_answer: NoAnswer | None = None

    @property
    def allowed(self) -> bool:
        return self.verdict is not Verdict.DENIED


@dataclass(slots=True)
class RequestingTurn:
    """The turn that needs an approval or an answer: where it runs, and on whose behalf."""

    address: Address
    turn: int
    origin: Origin
    guest: str | None  # the guest who owns the turn, if it is a guest's
    latest: Inbound | None  # the turn's newest input that a person sent
    waiting: bool = True  # False if the turn continues without the answer


@dataclass
class Card:
    """One approval request or question that has been put in the outbox."""

    token: str  # in the buttons' data. It is random, so no button from before a restart matches
    requester: RequestingTurn
    is_approval: bool
    question: Question
    entry: OutboxEntry
    numbered: bool  # the card has no buttons, so people type an option's number
    answer: asyncio.Future[str | None] = field(default_factory=asyncio.Future)
    reminded: bool = False
    closed_as: str | None = None  # the label that it was closed with
    answered_by: Inbound | None = None
    owner: str | None = None  # the owner who was asked, if it went to their private chat

    @property
    def awaited(self) -> bool:
        """Whether the card is open and its turn is waiting for the answer."""
        return self.requester.waiting and not self.closed_as

    @property
    def only_offered(self) -> bool:
        """Whether it is a question that no turn waits for, whose answer becomes a new message."""
        return not (self.requester.waiting or self.is_approval)

    @property
    def address(self) -> Address:
        return self.entry.delivery.target

    @property
    def forwarded(self) -> bool:
        """Whether the card went to an owner's chat, and not to the chat of its turn."""
        return self.address != self.requester.address

    def decision(self) -> Decision:
        """Return the decision on an approval request that has been closed."""
        answer = None if self.answer.cancelled() else self.answer.result()
        if answer in (ALLOW_ALWAYS, ALLOW_IN_PROJECT):
            return Decision(Verdict.GRANTED, self.answered_by, answer == ALLOW_IN_PROJECT)
        reasons = {EXPIRED: NoAnswer.EXPIRED, UNDELIVERED: NoAnswer.UNDELIVERED}
        verdict = Verdict.ONCE if answer == ALLOW else Verdict.DENIED
        return Decision(verdict, self.answered_by, no_answer=reasons.get(self.closed_as or ""))


def markdown_text(title: str, details: Details) -> str:
    lines = (_detail(label, escape_invisible(text)) for label, text in details)
    return "\n".join([f"**{escape_markdown(title)}**", *lines])


def plain_text(title: str, details: Details) -> str:
    """Format an approval request for the database, and for comparing it with another."""
    return "\n".join([title, *(f"{label}: {text}" for label, text in details)])


def _detail(label: str, text: str) -> str:
    """Format a detail as code, so that nothing in it becomes a link or looks like another line."""
    if len(text) <= _INLINE_CHARS and text == text.strip() and not {*text} & {*"`\n\t"}:
        return f"{label}: `{text}`"
    return f"{label}:\n{code_block(text)}"
