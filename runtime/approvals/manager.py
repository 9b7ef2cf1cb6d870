"""Sends approval requests and questions to chats, and matches button presses and replies to them.

Each request is a `Card`. The first valid answer closes it, as does a timeout, a failed delivery or
the end of its turn. Its buttons are then replaced by a label that says what happened.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from .. import notices
from ..access.roles import AccessControl
from ..channels import ChannelManager
from ..outbox.outbox import Outbox
from ..store.store import Store
from ..store.timeline import TurnEventKind
from ..types.agent import Question
from ..types.approval import REMEMBERED, Approval, Verdict
from ..types.chat_syntax import find_choice, number_choices
from ..types.menu import MAX_BUTTONS
from ..types.messages import (
    Address,
    Button,
    ButtonStyle,
    Edit,
    Inbound,
    Kind,
    Receipt,
    Role,
    Send,
    State,
    Toast,
)
from ..utils.clock import Clock
from ..utils.tasks import Tasks
from ..utils.text import escape_markdown
from .card import (
    ALLOW,
    ALLOW_ALWAYS,
    ALLOW_IN_PROJECT,
    DENY,
    EXPIRED,
    REASSIGNED,
    UNDELIVERED,
    VERDICTS,
    WITHDRAWN,
    Card,
    Decision,
    Details,
    NoAnswer,
    RequestingTurn,
    markdown_text,
    plain_text,
)

MAX_IDLE_CARDS = 500  # how many closed cards, and questions that no turn waits for, stay in memory

_LABEL_DATA = "done"  # the data of the button that only shows a closed card's label
# The wider grants have no colour, so that the eye goes to the narrowest choice.
_APPROVAL_STYLES: dict[str, ButtonStyle] = {ALLOW: "success", DENY: "danger"}
_STORED_VERDICTS = {  # by a card's answer, or else by its label
    ALLOW: "once",
    ALLOW_ALWAYS: "granted",
    ALLOW_IN_PROJECT: "granted_for_project",
    DENY: "denied",
    UNDELIVERED: "undelivered",
    EXPIRED: "expired",
}


class ApprovalManager:
    """Holds the cards of all conversations."""

    def __init__(
        self,
        channels: ChannelManager,
        access: AccessControl,
        outbox: Outbox,
        store: Store,
        timeout_s: float,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self._channels = channels
        self._access = access
        self._outbox = outbox
        self._store = store
        self._timeout_s = timeout_s
        self._clock = clock
        self._tasks = tasks
        self._cards: dict[str, Card] = {}  # by token, oldest first

    # Asking

    async def approve(self, requester: RequestingTurn, approval: Approval) -> Decision:
        """Ask for an approval. Offer to remember it, unless the turn is a guest's or a plan's."""
        title, details = approval.title, approval.details
        if requester.guest or requester.origin.planning:
            for_this_time = [(label, text) for label, text in details if label != REMEMBERED]
            return await self.confirm(requester, title, for_this_time)
        text = markdown_text(title, details)
        for_project = [ALLOW_IN_PROJECT] if approval.grant.for_project else []
        question = Question(text, (ALLOW, ALLOW_ALWAYS, *for_project, DENY), typed=False)
        await self._wait(card := self._open(requester, text, question, plain_text(title, details)))
        return card.decision()

    async def confirm(self, requester: RequestingTurn, title: str, details: Details) -> Decision:
        """Ask for an approval that holds only once. From a guest's private chat, ask an owner."""
        address, guest = requester.address, requester.guest
        text, request = markdown_text(title, details), plain_text(title, details)
        forward = bool(guest) and self._channels[address].is_private(address)
        if guest:
            preface = notices.guest_asks(self._who(guest), private=forward)
            text = f"{self._outbox.audience.full_words(preface)}\n\n{text}"
        question = Question(text, (ALLOW, DENY), typed=False)
        if forward:
            return await self._ask_owners(requester, question, request)
        await self._wait(card := self._open(requester, text, question, request))
        return card.decision()

    async def _ask_owners(
        self, requester: RequestingTurn, question: Question, request: str
    ) -> Decision:
        """Send a request to one owner's private chat after another, until it reaches an owner."""
        tried: set[str] = set()
        while owner := next((name for name in self._access.owners() if name not in tried), None):
            tried.add(owner)
            if chat := self._access.private_chat(owner):
                card = self._open(requester, question.text, question, request, chat)
                card.owner = owner
                notice = notices.owner_was_asked(self._who(owner))
                self._outbox.notify(requester.address, notice, silent=True)
                await self._wait(card)
                if card.closed_as not in (UNDELIVERED, REASSIGNED):
                    return card.decision()
        self._outbox.notify(requester.address, notices.NO_APPROVER)
        return Decision(Verdict.DENIED, no_answer=NoAnswer.UNDELIVERED)

    async def ask(self, requester: RequestingTurn, question: Question) -> str | None:
        """Ask a question, and return the answer, or None if there is none."""
        has_buttons = self._has_buttons(requester.address, question)
        hint = f"{'Choose one, or reply' if has_buttons else 'Reply'} with your answer."
        text = f"{question.text}\n\n_{hint}_" if question.typed else question.text
        return await self._wait(self._open(requester, text, question))

    def offer(self, requester: RequestingTurn, question: Question) -> None:
        """Ask a question without waiting. A press of one of its buttons becomes a new message."""
        self._open(replace(requester, waiting=False), question.text, question)

    def is_waiting(self, turn: int) -> bool:
        """Return whether the turn is waiting for the answer to any card."""
        return bool(self._awaited_by(turn))

    def waits_for_approver(self, turn: int) -> bool:
        """Return whether a guest's turn is waiting for someone else's approval."""
        return any(card.is_approval and card.requester.guest for card in self._awaited_by(turn))

    def withdraw(self, turn: int) -> None:
        """Close the cards that the turn is waiting for."""
        for card in self._awaited_by(turn):
            self._close(card, None, WITHDRAWN)

    def discard_cards(self, conversation: Address) -> None:
        """Close and forget the cards of a conversation's turns, so that no press can use one."""
        for card in list(self._cards.values()):
            if card.requester.address == conversation:
                self._close(card, None, WITHDRAWN)
                self._cards.pop(card.token, None)

    def recheck_owners(self) -> None:
        """Close each card that was sent to someone who is no longer an owner."""
        for card in list(self._cards.values()):
            if card.owner and self._access.role(card.owner) is not Role.OWNER:
                self._close(card, None, REASSIGNED)

    # Answering

    def take_typed_answer(self, message: Inbound) -> int | None:
        """Use a message as the answer to an open card, if it is one, and return that card's turn.

        The turn may be another conversation's, if the card was forwarded to an owner.
        """
        is_plain_text = message.text.strip() and not (message.attachments or message.edited)
        if not (message.addressed and is_plain_text):
            return None
        cards = [card for card in self._answerable(message) if card.entry.attempts]
        if any(card.forwarded for card in cards):
            cards.reverse()  # among the cards of several turns, a number means the newest
        for card in cards:
            chosen = _chosen_option(card.question, message.text) if card.numbered else None
            if chosen or card.question.typed:
                self._close(card, chosen or message.text, "Answered", message)
                return card.requester.turn
        return None

    def remind(self, message: Inbound) -> None:
        """Tell a person, once for each card, that the model reads nothing until it is answered."""
        for card in self._answerable(message):
            is_shown = card.entry.state is State.CONFIRMED
            if is_shown and card.awaited and not (card.reminded or card.forwarded):
                card.reminded = True
                shown = card.entry.message_ids[-1]
                self._outbox.notify(card.address, notices.ANSWER_FIRST, reply_to=shown)

    def press(self, press: Inbound) -> Inbound | None:
        """Handle a press of a card's button. If the card was only offered, return a message."""
        token, _, index = press.text.partition(":")
        card = self._cards.get(token)
        if press.text == _LABEL_DATA or (card and card.closed_as):
            self.toast(press, "This is already settled.")
            return None
        options = card.question.options if card else ()
        answer = next((option for n, option in enumerate(options) if str(n) == index), None)
        if not card or answer is None or card.address != press.conversation:
            self.toast(press, "This button has expired. Nothing was done.")
            if press.message_id and not card:
                self.replace_buttons(press.conversation, press.message_id, EXPIRED)
            return None
        if not self._may_answer(card, press):
            self.toast(press, "Only a member or an owner can answer this.")
            return None
        label = VERDICTS.get(answer, f"✓ {answer}")
        self.toast(press, label)
        self._close(card, answer, label, press, press.message_id)
        if not card.only_offered:
            return None
        return replace(
            press,
            kind=Kind.MESSAGE,
            text=answer,
            quote=card.question.text,
            addressed=True,
            origin=card.requester.origin,
        )

    def toast(self, press: Inbound, text: str) -> None:
        """Acknowledge a button press with a short pop-up, if the channel has such a thing."""
        if press.press_id:
            toast = Toast(press.press_id, text[:200])
            self._tasks.spawn(self._outbox.send_once(press.conversation, toast))

    def _answerable(self, message: Inbound) -> list[Card]:
        """Return the open cards in the message's chat that its sender may answer by typing."""
        return [
            card
            for card in self._cards.values()
            if not (card.closed_as or card.only_offered)
            and card.address == message.conversation
            and self._may_answer(card, message)
        ]

    def _may_answer(self, card: Card, inbound: Inbound) -> bool:
        """Return whether the sender may answer. A guest answers only their own turn's questions."""
        guest = self._access.guest_for(inbound)
        return not guest or (guest == card.requester.guest and not card.is_approval)

    # The life of a card

    def _open(
        self,
        requester: RequestingTurn,
        text: str,
        question: Question,
        request: str | None = None,
        address: Address | None = None,
    ) -> Card:
        """Record and send a card. It is an approval if `request`, its plain text, is given."""
        token, turn, address = os.urandom(9).hex(), requester.turn, address or requester.address
        kind, options = "approval" if request else "question", question.options
        if request:
            self._store.open_approval(token, turn, requester.address, request, requester.latest)
        self._store.add_turn_event(
            turn, TurnEventKind.ASKED, id=token, kind=kind, text=text, options=options
        )
        numbered = bool(options) and not self._has_buttons(address, question)
        styles = _APPROVAL_STYLES if request else {}
        buttons = tuple(
            Button(option, f"{token}:{n}", styles.get(option)) for n, option in enumerate(options)
        )
        send = Send(_with_numbers(text, options)) if numbered else Send(text, buttons=buttons)
        # A question is in the model's words. An approval shows the bot's tools and their arguments.
        entry = self._outbox.notify(address, send, turn, for_visitors=not request)
        card = self._cards[token] = Card(token, requester, bool(request), question, entry, numbered)

        def on_settled(receipt: Receipt) -> None:
            if receipt.state is not State.CONFIRMED:
                self._close(card, None, UNDELIVERED)

        self._outbox.watch(entry, on_settled)
        idle = [old.token for old in self._cards.values() if old.closed_as or old.only_offered]
        for old_token in idle[:-MAX_IDLE_CARDS]:
            del self._cards[old_token]
        return card

    async def _wait(self, card: Card) -> str | None:
        """Return the card's answer. Close the card if the wait times out or is cancelled."""
        try:
            with suppress(TimeoutError):
                async with self._clock.timeout(self._timeout_s):
                    return await card.answer
            self._close(card, None, EXPIRED)
            return None
        finally:
            self._close(card, None, WITHDRAWN)

    def _close(
        self,
        card: Card,
        answer: str | None,
        label: str,
        by: Inbound | None = None,
        message_id: str | None = None,
    ) -> None:
        """Record how a card ended, and show that in the chat. Only the first call has an effect."""
        if card.closed_as:
            return
        card.closed_as, card.answered_by = label, by
        if not card.answer.done():
            card.answer.set_result(answer)
        name, person = (by.sender, by.person) if by else (None, None)
        data = {"id": card.token, "answer": answer, "verdict": label, "by": name, "person": person}
        self._store.add_turn_event(card.requester.turn, TurnEventKind.ANSWERED, **data)
        if card.is_approval:
            verdict = _STORED_VERDICTS.get(answer or label, "withdrawn")
            self._store.close_approval(card.token, verdict, by)
        if card.entry.state is State.CONFIRMED:
            message_id = message_id or card.entry.message_ids[-1]
        self._outbox.drop(card.entry)
        if message_id and card.question.options and not card.numbered:
            self.replace_buttons(card.address, message_id, f"{label} · {name}" if name else label)

    def replace_buttons(self, address: Address, message_id: str, label: str) -> None:
        """Replace a message's buttons by a label that says what happened."""
        edit = Edit(message_id, None, (Button(label, _LABEL_DATA),))
        self._tasks.spawn(self._outbox.send_until_settled(address, edit))

    def _awaited_by(self, turn: int) -> list[Card]:
        return [
            card for card in self._cards.values() if card.awaited and card.requester.turn == turn
        ]

    def _has_buttons(self, address: Address, question: Question) -> bool:
        fits = 0 < len(question.options) <= MAX_BUTTONS
        return fits and self._channels[address].abilities.buttons

    def _who(self, person: str) -> str:
        return notices.who(person, self._access.name(person))


def _with_numbers(text: str, options: Sequence[str]) -> str:
    lines = number_choices(map(escape_markdown, options))
    return "\n\n".join([text, "\n".join(lines), "Reply with a number to choose."])


def _chosen_option(question: Question, typed: str) -> str | None:
    """Return the option that a typed answer picks, by its number or its label."""
    number = find_choice(typed, dict(enumerate(question.options, 1)))
    return question.options[number - 1] if number else None
