"""Says whether a part may be in the chat already, as a part of an earlier delivery of its turn."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence

from ..store.records import OutboxEntry
from ..types.channel import Channel, Part
from ..types.messages import Edit, Send

log = logging.getLogger(__name__)


def may_be_shown(part: Part, earlier: Sequence[OutboxEntry], channel: Channel) -> bool:
    """`earlier` are the turn's deliveries to the same chat, oldest first."""
    speeches = (each.delivery.speech for each in earlier if each.message_ids)
    edited = {each.message_id for each in speeches if isinstance(each, Edit)}
    looks = _looks(part, channel)
    return any(
        message_id not in edited and _looks(shown, channel) == looks
        for entry in earlier
        if isinstance(entry.delivery.speech, Send)
        for shown, message_id in _perhaps_shown(entry)
    )


def digest(part: Part, channel: Channel) -> str:
    """Lets `audit` see that two attempts would show the same."""
    return hashlib.sha256(_looks(part, channel).encode()).hexdigest()[:16]


def _looks(part: Part, channel: Channel) -> str:
    try:
        return json.dumps(channel.appearance(part), sort_keys=True)
    except Exception:
        log.exception("The channel %s could not say how a part looks.", channel.name)
        return json.dumps(part, sort_keys=True)


def _perhaps_shown(entry: OutboxEntry) -> Iterator[tuple[Part, str | None]]:
    yield from zip(entry.parts, entry.message_ids, strict=False)
    if entry.doubt_since is not None:
        yield entry.next_part, None
