"""Puts things to a channel, and turns whatever it does, a fault too, into a result."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..store.records import OutboxEntry
from ..types.channel import Channel, Part, Unsendable
from ..types.messages import Edit, Outbound, React, Send, Status, Toast
from ..utils.secrets import scrub

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Outbound)


def without_secrets(outbound: T) -> T:
    """Here, so that the promise rests on no channel and no agent."""
    masked: dict[str, Any] = {}
    if isinstance(outbound, Status):
        masked["step"] = scrub(outbound.step)
    if isinstance(outbound, Send | Edit | Toast) and outbound.text:
        masked["text"] = scrub(outbound.text)
    if isinstance(outbound, Send | Edit):
        masked["buttons"] = tuple(replace(b, label=scrub(b.label)) for b in outbound.buttons)
    return replace(outbound, **masked)


def split(channel: Channel, outbound: Outbound) -> list[Part]:
    """Raises `Unsendable`."""
    can = channel.abilities
    match outbound:
        case Send(files=files) if files and not can.files:
            raise Unsendable("this chat takes no files")
        case Edit() if not can.edits:
            raise Unsendable("this chat's messages cannot be edited")
        case React() if not can.reactions:
            raise Unsendable("this chat has no reactions")
    try:
        # Through JSON, so that a part is the same before and after it is stored.
        first, *rest = json.loads(json.dumps([dict(part) for part in channel.split(outbound)]))
    except Unsendable:
        raise
    except Exception as error:
        log.exception("The channel %s could not split a message.", channel.name)
        raise Unsendable(f"the channel raised {type(error).__name__}") from None
    return [first, *rest]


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
