"""Approvals and questions: a message with buttons, and the one press that counts."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass, field

from runtime.conversation.approval_text import approval_text
from runtime.outbox.outbox import Outbox
from runtime.protocols.agent import Question
from runtime.protocols.approval import Approval, Verdict
from runtime.protocols.messages import (
    Address,
    Button,
    Edit,
    Inbound,
    Intent,
    Receipt,
    Send,
    State,
    Toast,
)
from runtime.store.records import Conversation, Outgoing
from runtime.store.store import Store
from runtime.store.timeline import Moment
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
    delivery: Outgoing
    awaited: bool
    answer: asyncio.Future[str | None] = field(default_factory=asyncio.Future)
    reminded: bool = False
    closed: bool = False


class Asks:
    def __init__(self, outbox: Outbox, store: Store, timeout_s: float, tasks: Tasks) -> None:
        self._outbox = outbox
        self._store = store
        self._timeout_s = timeout_s
        self._tasks = tasks
        self._asks: dict[str, _Ask] = {}

    async def approve(self, conversation: Conversation, turn: int, approval: Approval) -> Verdict:
        if any(each.key == approval.grant.key for each in conversation.grants):
            return Verdict.GRANTED
        text = approval_text(approval)
        question = Question(text, (ALLOW, ALLOW_ALWAYS, DENY), typed=False)
        answer = await self._wait(
            self._open(conversation.address, turn, "approval", text, question)
        )
        if answer == ALLOW_ALWAYS:
            conversation.grants.append(approval.grant)
            self._store.save_conversation(conversation)
        return {ALLOW: Verdict.ONCE, ALLOW_ALWAYS: Verdict.GRANTED}.get(
            answer or "", Verdict.DENIED
        )

    async def ask(self, address: Address, turn: int, question: Question) -> str | None:
        hint = f"{'Press a button, or reply' if question.options else 'Reply'} with your answer."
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
        plain = message.text.strip() and not (message.attachments or "edited" in message.meta)
        if not (message.addressed and plain):
            return False
        for ask in self._awaited():
            if ask.turn == turn and ask.question.typed and ask.delivery.attempts:
                self._close(ask, message.text, "Answered", message.sender)
                return True
        return False

    def remind(self, turn: int) -> None:
        """The model reads nothing while it waits, so a person who writes instead is told, once."""
        for ask in self._awaited():
            if ask.turn == turn and ask.delivery.state is State.CONFIRMED and not ask.reminded:
                ask.reminded = True
                notice = Send(notices.ANSWER_FIRST, reply_to=ask.delivery.message_ids[-1])
                self._outbox.put(ask.delivery.target, notice, Intent.NOTICE)

    def press(self, press: Inbound) -> tuple[str, str] | None:
        """(question, answer), if nobody is waiting for it and it must become new input."""
        token, _, index = press.text.partition(":")
        ask = self._asks.get(token)
        if press.text == _LABEL or (ask and ask.closed):
            self.toast(press, "This is already settled.")
            return None
        options = dict(enumerate(ask.question.options)) if ask else {}
        answer = next((option for n, option in options.items() if str(n) == index), None)
        if not ask or answer is None or ask.delivery.target != press.conversation:
            self.toast(press, "This button has expired. Nothing was done.")
            if press.message_id and not ask:
                self._label(press.conversation, press.message_id, "Expired")
            return None
        verdict = _VERDICTS.get(answer, f"✓ {answer}")
        self.toast(press, verdict)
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
        awaited: bool = True,
    ) -> _Ask:
        token = os.urandom(9).hex()
        options = question.options[:MOST_OPTIONS]
        buttons = tuple(Button(option, f"{token}:{n}") for n, option in enumerate(options))
        self._store.record(turn, Moment.ASKED, id=token, kind=kind, text=text, options=options)
        delivery = self._outbox.put(address, Send(text, buttons=buttons), Intent.NOTICE, turn=turn)
        ask = self._asks[token] = _Ask(token, turn, question, delivery, awaited)

        def settled(receipt: Receipt) -> None:
            if receipt.state is not State.CONFIRMED:
                self._close(ask, None, "Not delivered")

        self._outbox.watch(delivery, settled)
        spare = [key for key, each in self._asks.items() if each.closed or not each.awaited]
        for key in spare[:-REMEMBERED]:
            del self._asks[key]
        return ask

    async def _wait(self, ask: _Ask) -> str | None:
        try:
            with suppress(TimeoutError):
                return await asyncio.wait_for(ask.answer, self._timeout_s)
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
        if ask.delivery.state is State.CONFIRMED:
            message_id = message_id or ask.delivery.message_ids[-1]
        self._outbox.drop(ask.delivery)
        if message_id and ask.question.options:
            self._label(ask.delivery.target, message_id, f"{verdict} · {by}" if by else verdict)

    def _label(self, address: Address, message_id: str, label: str) -> None:
        edit = Edit(message_id, None, (Button(label, _LABEL),))
        self._tasks.spawn(self._outbox.insist(address, edit))
