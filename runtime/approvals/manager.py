"""Approvals and questions: a message with buttons, and the one press that counts."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum

from .. import notices
from ..access.roles import AccessControl
from ..channels import ChannelManager
from ..outbox.outbox import Outbox
from ..store.records import OutboxEntry
from ..store.store import Store
from ..store.timeline import TurnEventKind
from ..types.agent import Question
from ..types.approval import REMEMBERED, Approval, Verdict
from ..types.chat_syntax import find_choice, number_choices
from ..types.messages import (
    Address,
    Button,
    Edit,
    Inbound,
    Kind,
    Origin,
    Receipt,
    Role,
    Send,
    State,
    Toast,
)
from ..utils.clock import Clock
from ..utils.tasks import Tasks
from ..utils.text import escape_markdown
from .text import Details, plain_text, request_text

ALLOW, ALLOW_ALWAYS, DENY = "Allow", "Allow for this conversation", "Deny"
ALLOW_IN_PROJECT = "Allow for this project"
KEPT = 500  # closed requests, and questions that nobody is waiting on
MOST_BUTTONS = 20  # more options than this are numbered

VERDICTS = {
    ALLOW: "Allowed",
    ALLOW_ALWAYS: "Allowed for this conversation",
    ALLOW_IN_PROJECT: "Allowed for this project",
    DENY: "Denied",
}
_LABEL = "done"  # the data of a button that only shows the verdict
_UNDELIVERED, _EXPIRED, _REASSIGNED = "Not delivered", "Expired", "Passed to another owner"
_STORED = {
    ALLOW: "once",
    ALLOW_ALWAYS: "granted",
    ALLOW_IN_PROJECT: "granted_for_project",
    DENY: "denied",
    _UNDELIVERED: "undelivered",
    _EXPIRED: "expired",
}


class NoAnswer(StrEnum):
    """Why no person decided. Each value is a section of prompts/notes.md."""

    EXPIRED = "approval_expired"
    UNDELIVERED = "approval_undelivered"
    LEFT_OPEN = "approval_left_open"


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict
    by: Inbound | None = None  # the press or message that decided
    for_project: bool = False
    no_answer: NoAnswer | None = None

    @property
    def allowed(self) -> bool:
        return self.verdict is not Verdict.DENIED


@dataclass(slots=True)
class Requester:
    """The turn behind one request."""

    address: Address
    turn: int
    origin: Origin
    guest: str | None  # whose turn it is, if it is a guest's
    latest: Inbound | None  # of its input that a person sent
    waiting: bool = True  # False if the turn goes on without the answer


@dataclass
class _Ask:
    token: str  # random, so that no button from before a restart can match
    asker: Requester
    is_approval: bool
    question: Question
    sent: OutboxEntry
    numbered: bool  # it has no buttons, so people type an option's number
    answer: asyncio.Future[str | None] = field(default_factory=asyncio.Future)
    reminded: bool = False
    closed: str | None = None  # the verdict
    answered_in: Inbound | None = None
    owner: str | None = None  # the one who was asked, if it went to an owner's private chat

    @property
    def awaited(self) -> bool:
        return self.asker.waiting

    @property
    def only_offered(self) -> bool:
        """It is a question whose answer becomes a new message."""
        return not (self.awaited or self.is_approval)

    @property
    def decision(self) -> Decision:
        """Of an approval that is closed."""
        answer = None if self.answer.cancelled() else self.answer.result()
        if answer in (ALLOW_ALWAYS, ALLOW_IN_PROJECT):
            return Decision(Verdict.GRANTED, self.answered_in, answer == ALLOW_IN_PROJECT)
        why = {_EXPIRED: NoAnswer.EXPIRED, _UNDELIVERED: NoAnswer.UNDELIVERED}
        verdict = Verdict.ONCE if answer == ALLOW else Verdict.DENIED
        return Decision(verdict, self.answered_in, no_answer=why.get(self.closed or ""))

    @property
    def turn(self) -> int:
        return self.asker.turn

    @property
    def elsewhere(self) -> bool:
        """It went to an owner."""
        return self.sent.delivery.target != self.asker.address


class ApprovalManager:
    def __init__(
        self,
        channels: ChannelManager,
        roster: AccessControl,
        outbox: Outbox,
        store: Store,
        timeout_s: float,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self._channels = channels
        self._roster = roster
        self._clock = clock
        self._outbox = outbox
        self._store = store
        self._timeout_s = timeout_s
        self._tasks = tasks
        self._asks: dict[str, _Ask] = {}

    async def approve(self, asker: Requester, approval: Approval) -> Decision:
        title, details = approval.title, approval.details
        if asker.guest:
            now = [detail for detail in details if detail[0] != REMEMBERED]
            return await self.confirm(asker, title, now)
        text = request_text(title, details)
        wider = [ALLOW_IN_PROJECT] if approval.grant.for_project else []
        question = Question(text, (ALLOW, ALLOW_ALWAYS, *wider, DENY), typed=False)
        await self._wait(ask := self._open(asker, text, question, plain_text(title, details)))
        return ask.decision

    async def confirm(self, asker: Requester, title: str, details: Details) -> Decision:
        """Ask for an approval that is never remembered.

        From a guest's private chat, it goes to one owner after another until it reaches one.
        """
        text, request, here = (
            request_text(title, details),
            plain_text(title, details),
            asker.address,
        )
        elsewhere = bool(asker.guest) and self._channels[here].is_private(here)
        if asker.guest:
            text = f"{notices.guest_asks(self._who(asker.guest), private=elsewhere)}\n\n{text}"
        question = Question(text, (ALLOW, DENY), typed=False)
        if not elsewhere:
            await self._wait(ask := self._open(asker, text, question, request))
            return ask.decision
        unreachable: set[str] = set()
        while owner := next((o for o in self._roster.owners() if o not in unreachable), None):
            if chat := self._roster.private_chat(owner):
                ask = self._open(asker, text, question, request, chat)
                ask.owner = owner
                self._outbox.notify(here, Send(notices.waits_for(self._who(owner)), silent=True))
                await self._wait(ask)
                if ask.closed not in (_UNDELIVERED, _REASSIGNED):
                    return ask.decision
            unreachable.add(owner)
        self._outbox.notify(here, Send(notices.NO_APPROVER))
        return Decision(Verdict.DENIED, no_answer=NoAnswer.UNDELIVERED)

    def recheck_owners(self) -> None:
        """Take each request away from an owner who no longer is one."""
        for ask in list(self._asks.values()):
            if ask.owner and self._roster.role(ask.owner) is not Role.OWNER:
                self._close(ask, None, _REASSIGNED)

    async def ask(self, asker: Requester, question: Question) -> str | None:
        has_buttons = self._has_buttons(asker.address, question)
        hint = f"{'Choose one, or reply' if has_buttons else 'Reply'} with your answer."
        text = f"{question.text}\n\n_{hint}_" if question.typed else question.text
        return await self._wait(self._open(asker, text, question))

    def offer(self, asker: Requester, question: Question) -> None:
        self._open(replace(asker, waiting=False), question.text, question)

    def is_waiting(self, turn: int) -> bool:
        return any(ask.turn == turn for ask in self._awaited())

    def withdraw(self, turn: int) -> None:
        for ask in self._awaited():
            if ask.turn == turn:
                self._close(ask, None, "No longer needed")

    def waits_for_approver(self, turn: int) -> bool:
        return any(
            ask.turn == turn and ask.is_approval and ask.asker.guest for ask in self._awaited()
        )

    def take_typed_answer(self, message: Inbound) -> int | None:
        """The turn whose question it answered, if any. That may be another conversation's."""
        plain = message.text.strip() and not (message.attachments or message.edited)
        if not (message.addressed and plain):
            return None
        asks = [ask for ask in self._answerable(message) if ask.sent.attempts]
        # Among those of several turns, a number is meant for the one that was shown last.
        for ask in reversed(asks) if any(each.elsewhere for each in asks) else asks:
            chosen = _chosen(ask.question, message.text) if ask.numbered else None
            if chosen or ask.question.typed:
                self._close(ask, chosen or message.text, "Answered", message)
                return ask.turn
        return None

    def remind(self, message: Inbound) -> None:
        """The model reads nothing while it waits, so a person who writes instead is told, once."""
        for ask in self._answerable(message):
            if ask.sent.state is State.CONFIRMED and ask.awaited:
                if ask.reminded or ask.elsewhere:
                    continue
                ask.reminded = True
                notice = Send(notices.ANSWER_FIRST, reply_to=ask.sent.message_ids[-1])
                self._outbox.notify(ask.sent.delivery.target, notice)

    def _answerable(self, by: Inbound) -> list[_Ask]:
        unanswered = (a for a in self._asks.values() if not (a.closed or a.only_offered))
        here = (ask for ask in unanswered if ask.sent.delivery.target == by.conversation)
        return [ask for ask in here if self._may_answer(ask, by)]

    def _may_answer(self, ask: _Ask, by: Inbound) -> bool:
        """A guest answers the questions of their own turn, and nothing else."""
        guest = self._roster.guest_for(by)
        return not guest or (guest == ask.asker.guest and not ask.is_approval)

    def press(self, press: Inbound) -> Inbound | None:
        """Return the message that the press stands for, if no turn waits for its answer."""
        token, _, index = press.text.partition(":")
        ask = self._asks.get(token)
        if press.text == _LABEL or (ask and ask.closed):
            self.toast(press, "This is already settled.")
            return None
        options = dict(enumerate(ask.question.options)) if ask else {}
        answer = next((option for n, option in options.items() if str(n) == index), None)
        if not ask or answer is None or ask.sent.delivery.target != press.conversation:
            self.toast(press, "This button has expired. Nothing was done.")
            if press.message_id and not ask:
                self._label(press.conversation, press.message_id, _EXPIRED)
            return None
        if not self._may_answer(ask, press):
            self.toast(press, "Only a member or an owner can answer this.")
            return None
        verdict = VERDICTS.get(answer, f"✓ {answer}")
        self.toast(press, verdict)
        self._close(ask, answer, verdict, press, press.message_id)
        if not ask.only_offered:
            return None
        return replace(
            press,
            kind=Kind.MESSAGE,
            text=answer,
            quote=ask.question.text,
            addressed=True,
            origin=ask.asker.origin,
        )

    def toast(self, press: Inbound, text: str) -> None:
        if press.press_id:
            toast = Toast(press.press_id, text[:200])
            self._tasks.spawn(self._outbox.send_once(press.conversation, toast))

    def _has_buttons(self, address: Address, question: Question) -> bool:
        fits = 0 < len(question.options) <= MOST_BUTTONS
        return fits and self._channels[address].abilities.buttons

    def _who(self, person: str) -> str:
        return notices.who(person, self._roster.name(person))

    def _awaited(self) -> list[_Ask]:
        return [ask for ask in self._asks.values() if ask.awaited and not ask.closed]

    def _open(
        self,
        asker: Requester,
        text: str,
        question: Question,
        request: str | None = None,
        address: Address | None = None,
    ) -> _Ask:
        """An approval has a `request`, which is how it is recorded."""
        token, turn, address = os.urandom(9).hex(), asker.turn, address or asker.address
        kind = "approval" if request else "question"
        if request:
            self._store.open_approval(token, turn, asker.address, request, asker.latest)
        options = question.options
        buttons = tuple(Button(option, f"{token}:{n}") for n, option in enumerate(options))
        self._store.add_turn_event(
            turn, TurnEventKind.ASKED, id=token, kind=kind, text=text, options=options
        )
        numbered = bool(options) and not self._has_buttons(address, question)
        send = Send(_with_numbers(text, options)) if numbered else Send(text, buttons=buttons)
        sent = self._outbox.notify(address, send, turn)
        ask = self._asks[token] = _Ask(token, asker, bool(request), question, sent, numbered)

        def settled(receipt: Receipt) -> None:
            if receipt.state is not State.CONFIRMED:
                self._close(ask, None, _UNDELIVERED)

        self._outbox.watch(sent, settled)
        spare = [key for key, old in self._asks.items() if old.closed or old.only_offered]
        for key in spare[:-KEPT]:
            del self._asks[key]
        return ask

    async def _wait(self, ask: _Ask) -> str | None:
        try:
            with suppress(TimeoutError):
                async with self._clock.timeout(self._timeout_s):
                    return await ask.answer
            self._close(ask, None, _EXPIRED)
            return None
        finally:
            self._close(ask, None, "No longer needed")

    def _close(
        self,
        ask: _Ask,
        answer: str | None,
        verdict: str,
        by: Inbound | None = None,
        message_id: str | None = None,
    ) -> None:
        if ask.closed:
            return
        ask.closed, ask.answered_in = verdict, by
        if not ask.answer.done():
            ask.answer.set_result(answer)
        name, person = (by.sender, by.person) if by else (None, None)
        closed = {"answer": answer, "verdict": verdict, "by": name, "person": person}
        self._store.add_turn_event(ask.turn, TurnEventKind.ANSWERED, id=ask.token, **closed)
        if ask.is_approval:
            self._store.close_approval(ask.token, _STORED.get(answer or verdict, "withdrawn"), by)
        if ask.sent.state is State.CONFIRMED:
            message_id = message_id or ask.sent.message_ids[-1]
        self._outbox.drop(ask.sent)
        if message_id and ask.question.options and not ask.numbered:
            self._label(
                ask.sent.delivery.target, message_id, f"{verdict} · {name}" if name else verdict
            )

    def _label(self, address: Address, message_id: str, label: str) -> None:
        edit = Edit(message_id, None, (Button(label, _LABEL),))
        self._tasks.spawn(self._outbox.send_until_settled(address, edit))


def _with_numbers(text: str, options: Sequence[str]) -> str:
    lines = number_choices(map(escape_markdown, options))
    return "\n\n".join([text, "\n".join(lines), "Reply with a number to choose."])


def _chosen(question: Question, typed: str) -> str | None:
    """Return the option that a typed answer picks, by its number or its label."""
    number = find_choice(typed, dict(enumerate(question.options, 1)))
    return question.options[number - 1] if number else None
