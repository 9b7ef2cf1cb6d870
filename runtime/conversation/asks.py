"""Approvals and questions: a message with buttons, and the one press that counts."""

import asyncio
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from runtime.channels import Channels
from runtime.conversation.approval_text import approval_text
from runtime.outbox.outbox import Outbox
from runtime.protocols.agent import Question
from runtime.protocols.approval import Approval, Verdict
from runtime.protocols.messages import (
    Address,
    Button,
    Edit,
    Inbound,
    Receipt,
    Send,
    State,
    Toast,
)
from runtime.store.records import OutboxEntry
from runtime.store.store import Store
from runtime.store.timeline import Moment
from runtime.support.clock import Clock
from runtime.support.tasks import Tasks
from runtime.turn import notices

ALLOW, ALLOW_ALWAYS, DENY = "Allow", "Allow for this conversation", "Deny"
REMEMBERED = 500  # closed requests, and questions that nobody is waiting on
MOST_OPTIONS = 20

_VERDICTS = {ALLOW: "Allowed", ALLOW_ALWAYS: "Allowed for this conversation", DENY: "Denied"}
_LABEL = "done"  # the data of a button that only shows the verdict


@dataclass
class _Ask:
    token: str  # random, so that no button from before a restart can match
    turn: int
    question: Question
    sent: OutboxEntry
    awaited: bool
    numbered: bool  # its channel has no buttons, so people type an option's number
    answer: asyncio.Future[str | None] = field(default_factory=asyncio.Future)
    reminded: bool = False
    closed: bool = False
    answered_in: Inbound | None = None


class Asks:
    def __init__(
        self,
        channels: Channels,
        outbox: Outbox,
        store: Store,
        timeout_s: float,
        clock: Clock,
        tasks: Tasks,
    ) -> None:
        self._channels = channels
        self._clock = clock
        self._outbox = outbox
        self._store = store
        self._timeout_s = timeout_s
        self._tasks = tasks
        self._asks: dict[str, _Ask] = {}

    async def approve(self, address: Address, turn: int, approval: Approval) -> Verdict:
        text = approval_text(approval)
        question = Question(text, (ALLOW, ALLOW_ALWAYS, DENY), typed=False)
        answer = await self._wait(self._open(address, turn, "approval", text, question))
        verdicts = {ALLOW: Verdict.ONCE, ALLOW_ALWAYS: Verdict.GRANTED}
        return verdicts.get(answer or "", Verdict.DENIED)

    async def confirm(self, address: Address, turn: int, text: str) -> Inbound | None:
        """An approval that is never remembered. Gives the input that allowed it."""
        ask = self._open(
            address, turn, "approval", text, Question(text, (ALLOW, DENY), typed=False)
        )
        return ask.answered_in if await self._wait(ask) == ALLOW else None

    async def ask(self, address: Address, turn: int, question: Question) -> str | None:
        has_buttons = question.options and self._channels[address].abilities.buttons
        hint = f"{'Press a button, or reply' if has_buttons else 'Reply'} with your answer."
        text = f"{question.text}\n\n_{hint}_" if question.typed else question.text
        return await self._wait(self._open(address, turn, "question", text, question))

    def offer(self, address: Address, turn: int, question: Question) -> None:
        self._open(address, turn, "question", question.text, question, awaited=False)

    def waiting(self, turn: int) -> bool:
        return any(ask.turn == turn for ask in self._awaited())

    def withdraw(self, turn: int) -> None:
        for ask in self._awaited():
            if ask.turn == turn:
                self._close(ask, None, "No longer needed")

    def typed(self, turn: int, message: Inbound) -> bool:
        """Whether the message was taken as the answer to an open question."""
        plain = message.text.strip() and not (message.attachments or message.edited)
        if not (message.addressed and plain):
            return False
        for ask in self._awaited():
            if ask.turn == turn and ask.sent.attempts:
                chosen = _chosen(ask.question, message.text) if ask.numbered else None
                if chosen or ask.question.typed:
                    ask.answered_in = message
                    self._close(ask, chosen or message.text, "Answered", message.sender)
                    return True
        return False

    def remind(self, turn: int) -> None:
        """The model reads nothing while it waits, so a person who writes instead is told, once."""
        for ask in self._awaited():
            if ask.turn == turn and ask.sent.state is State.CONFIRMED and not ask.reminded:
                ask.reminded = True
                notice = Send(notices.ANSWER_FIRST, reply_to=ask.sent.message_ids[-1])
                self._outbox.notify(ask.sent.delivery.target, notice)

    def press(self, press: Inbound) -> tuple[str, str] | None:
        """(question, answer), if nobody is waiting for it and it must become new input."""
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
                self._label(press.conversation, press.message_id, "Expired")
            return None
        verdict = _VERDICTS.get(answer, f"✓ {answer}")
        self.toast(press, verdict)
        ask.answered_in = press
        self._close(ask, answer, verdict, press.sender, press.message_id)
        return None if ask.awaited else (ask.question.text, answer)

    def toast(self, press: Inbound, text: str) -> None:
        if press.press_id:
            toast = Toast(press.press_id, text[:200])
            self._tasks.spawn(self._outbox.send_once(press.conversation, toast))

    def _awaited(self) -> list[_Ask]:
        return [ask for ask in self._asks.values() if ask.awaited and not ask.closed]

    def _open(
        self,
        address: Address,
        turn: int,
        kind: str,
        text: str,
        question: Question,
        *,
        awaited: bool = True,
    ) -> _Ask:
        token = os.urandom(9).hex()
        options = question.options[:MOST_OPTIONS]
        buttons = tuple(Button(option, f"{token}:{n}") for n, option in enumerate(options))
        self._store.record(turn, Moment.ASKED, id=token, kind=kind, text=text, options=options)
        numbered = bool(options) and not self._channels[address].abilities.buttons
        send = Send(_with_numbers(text, options)) if numbered else Send(text, buttons=buttons)
        sent = self._outbox.notify(address, send, turn)
        ask = self._asks[token] = _Ask(token, turn, question, sent, awaited, numbered)

        def settled(receipt: Receipt) -> None:
            if receipt.state is not State.CONFIRMED:
                self._close(ask, None, "Not delivered")

        self._outbox.watch(sent, settled)
        spare = [key for key, each in self._asks.items() if each.closed or not each.awaited]
        for key in spare[:-REMEMBERED]:
            del self._asks[key]
        return ask

    async def _wait(self, ask: _Ask) -> str | None:
        try:
            with suppress(TimeoutError):
                async with self._clock.timeout(self._timeout_s):
                    return await ask.answer
            self._close(ask, None, "Expired")
            return None
        finally:
            self._close(ask, None, "No longer needed")

    def _close(
        self,
        ask: _Ask,
        answer: str | None,
        verdict: str,
        by: str | None = None,
        message_id: str | None = None,
    ) -> None:
        if ask.closed:
            return
        ask.closed = True
        if not ask.answer.done():
            ask.answer.set_result(answer)
        self._store.record(ask.turn, Moment.ANSWERED, id=ask.token, answer=answer, by=by)
        if ask.sent.state is State.CONFIRMED:
            message_id = message_id or ask.sent.message_ids[-1]
        self._outbox.drop(ask.sent)
        if message_id and ask.question.options and not ask.numbered:
            self._label(
                ask.sent.delivery.target, message_id, f"{verdict} · {by}" if by else verdict
            )

    def _label(self, address: Address, message_id: str, label: str) -> None:
        edit = Edit(message_id, None, (Button(label, _LABEL),))
        self._tasks.spawn(self._outbox.insist(address, edit))


def _with_numbers(text: str, options: Sequence[str]) -> str:
    lines = (f"{number}. {notices.literal(each)}" for number, each in enumerate(options, 1))
    return "\n\n".join([text, "\n".join(lines), "Reply with a number to choose."])


def _chosen(question: Question, typed: str) -> str | None:
    """By its number or its label."""
    typed = typed.strip().removesuffix(".").casefold()
    by_label = {each.casefold(): each for each in question.options}
    by_number = {str(number): each for number, each in enumerate(question.options, 1)}
    return by_number.get(typed) or by_label.get(typed)
