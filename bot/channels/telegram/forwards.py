"""Joins a forward to its comment, which a client sends as a message of its own just before."""

from collections import deque
from dataclasses import dataclass

from telegram import Message

from ...runtime.types.messages import Address, Inbound, Kind

_APART_S = 2  # by Telegram's dates, which are whole seconds
_KEPT = 256  # more than a batch, which may be read again


@dataclass(frozen=True, slots=True)
class _Earlier:
    writer: tuple[Address, int]
    number: int
    sent_at: float
    forwarded: bool


class ForwardGrouper:
    def __init__(self) -> None:
        self._addressed: deque[_Earlier] = deque(maxlen=_KEPT)

    def continues(self, inbound: Inbound, message: Message, sender: int) -> bool:
        """Whether it was sent in one go with a message to the bot, and one of them is a forward."""
        if message.edit_date or inbound.kind is not Kind.MESSAGE:
            return False
        this = _Earlier(
            (inbound.conversation, sender),
            message.message_id,
            message.date.timestamp(),
            bool(message.forward_origin),
        )
        continues = any(
            each.writer == this.writer
            and each.number < this.number
            and this.sent_at - each.sent_at <= _APART_S
            and (this.forwarded or (each.forwarded and inbound.addressed))
            for each in self._addressed
        )
        if continues or inbound.addressed:
            self._addressed.append(this)
        return continues
