"""Joins a forward to its comment, which a client sends as a message of its own just before."""

from collections import deque
from dataclasses import dataclass, field, replace

from telegram import Message

from ...runtime.types.messages import Address, Inbound, Kind

_PASTE_S = 3
_SERIES_KEPT = 64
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


@dataclass(slots=True)
class _Series:
    """An album or a split paste in a group. Only one of its messages names the bot."""

    open_until: float = 0  # by Telegram's dates
    addressed: bool = False
    passed_over: dict[str, Inbound] = field(default_factory=dict)


class SeriesGrouper:
    def __init__(self, hear_everything: bool) -> None:
        self._hear_everything = hear_everything
        self._series: dict[object, _Series] = {}

    def group(self, inbound: Inbound, message: Message) -> list[Inbound]:
        """The input, after the earlier items of its series if one of them names the bot."""
        album, sent_at = message.media_group_id, message.date.timestamp()
        key = (inbound.conversation, inbound.meta["sender_id"], album)
        series = self._series.get(key)
        if not series or sent_at > series.open_until:
            series = _Series()
        if message.edit_date or inbound.kind is Kind.COMMAND:
            return [inbound]
        if inbound.gather_s:
            series.open_until = float("inf") if album else sent_at + _PASTE_S
            self._series[key] = series
            if len(self._series) > _SERIES_KEPT:
                del self._series[next(iter(self._series))]
        series.addressed |= inbound.addressed
        if not series.addressed:
            if not self._hear_everything:
                series.passed_over[inbound.key] = inbound
            return [inbound]
        earlier = series.passed_over.values() if inbound.addressed else ()
        return [replace(each, addressed=True) for each in (*earlier, inbound)]
