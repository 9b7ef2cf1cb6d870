"""Detects Telegram messages that a person sent together: forwards, albums and split pastes.

A client sends these as separate messages, and in a group only one of them mentions the bot.
"""

from collections import deque
from dataclasses import dataclass, field, replace

from telegram import Message

from ...runtime.types.messages import Address, Inbound, Kind

_PASTE_S = 3  # the longest gap between the pieces of a split paste
_SERIES_KEPT = 64
_FORWARD_GAP_S = 2  # measured by Telegram's timestamps, which are whole seconds
_RECENT_KEPT = 256  # more than a batch of updates, because a batch may be parsed again


@dataclass(frozen=True, slots=True)
class _RecentMessage:
    author: tuple[Address, int]
    message_id: int
    sent_at: float
    forwarded: bool


class ForwardGrouper:
    """Links forwards to their comment, which a client sends as a separate message just before."""

    def __init__(self) -> None:
        self._addressed: deque[_RecentMessage] = deque(maxlen=_RECENT_KEPT)

    def continues(self, inbound: Inbound, message: Message, sender: int) -> bool:
        """Return whether this message was sent together with an earlier one to the bot.

        That holds only if one of the two is a forward.
        """
        if message.edit_date or inbound.kind is not Kind.MESSAGE:
            return False
        current = _RecentMessage(
            (inbound.conversation, sender),
            message.message_id,
            message.date.timestamp(),
            bool(message.forward_origin),
        )
        continues = any(
            earlier.author == current.author
            and earlier.message_id < current.message_id
            and current.sent_at - earlier.sent_at <= _FORWARD_GAP_S
            and (current.forwarded or (earlier.forwarded and inbound.addressed))
            for earlier in self._addressed
        )
        if continues or inbound.addressed:
            self._addressed.append(current)
        return continues


@dataclass(slots=True)
class _Series:
    """The state of one album or split paste in a group."""

    open_until: float = 0  # a Telegram timestamp
    addressed: bool = False
    skipped: dict[str, Inbound] = field(default_factory=dict)


class SeriesGrouper:
    """Treats a whole album or split paste as addressed to the bot if any of its items is."""

    def __init__(self, hear_everything: bool) -> None:
        self._hear_everything = hear_everything
        self._series: dict[object, _Series] = {}

    def group(self, inbound: Inbound, message: Message) -> list[Inbound]:
        """Return the input, preceded by the skipped items of its series if it mentions the bot."""
        album, sent_at = message.media_group_id, message.date.timestamp()
        key = (inbound.conversation, inbound.meta["sender_id"], album)
        series = self._series.get(key)
        if not series or sent_at > series.open_until:
            series = _Series()
        if message.edit_date or inbound.kind is Kind.COMMAND:
            return [inbound]
        # The parser gives a waiting time only to an album's item or a piece of a split paste.
        more_may_follow = inbound.gather_s > 0
        if more_may_follow:
            series.open_until = float("inf") if album else sent_at + _PASTE_S
            self._series[key] = series
            if len(self._series) > _SERIES_KEPT:
                del self._series[next(iter(self._series))]
        series.addressed |= inbound.addressed
        if not series.addressed:
            if not self._hear_everything:
                series.skipped[inbound.key] = inbound
            return [inbound]
        earlier = series.skipped.values() if inbound.addressed else ()
        return [replace(item, addressed=True) for item in (*earlier, inbound)]
