"""Splits an outgoing message into parts, one for each channel call, and detects duplicate parts."""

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
    """Return an outgoing message with its secrets masked.

    The outbox does this itself, so that the guarantee depends on no channel and no agent.
    """
    masked: dict[str, Any] = {}
    if isinstance(outbound, Status):
        masked |= {"step": scrub(outbound.step), "details": scrub(outbound.details)}
    if isinstance(outbound, Send | Edit | Toast) and outbound.text:
        masked["text"] = scrub(outbound.text)
    if isinstance(outbound, Send):
        masked["copy_text"] = scrub(outbound.copy_text)
    if isinstance(outbound, Send | Edit):
        masked["buttons"] = tuple(replace(b, label=scrub(b.label)) for b in outbound.buttons)
    return replace(outbound, **masked)


def split(channel: Channel, outbound: Outbound) -> list[Part]:
    """Have the channel split a message into parts. Raise `Unsendable` if it cannot send it."""
    abilities = channel.abilities
    match outbound:
        case Send(files=files) if files and not abilities.files:
            raise Unsendable("this chat takes no files")
        case Edit() if not abilities.edits:
            raise Unsendable("this chat's messages cannot be edited")
        case React() if not abilities.reactions:
            raise Unsendable("this chat has no reactions")
    try:
        # The round trip through JSON makes a part the same before and after it is stored.
        first, *rest = json.loads(json.dumps([dict(part) for part in channel.split(outbound)]))
    except Unsendable:
        raise
    except Exception as error:
        log.exception("The channel %s could not split a message.", channel.name)
        raise Unsendable(f"the channel raised {type(error).__name__}") from None
    return [first, *rest]


def may_be_shown(part: Part, earlier: Sequence[OutboxEntry], channel: Channel) -> bool:
    """Return whether the chat may already show an identical part from an earlier delivery.

    `earlier` holds the same turn's deliveries to the same chat, oldest first. A message that has
    since been edited does not count.
    """
    sent = (entry.delivery.outbound for entry in earlier if entry.message_ids)
    edited = {outbound.message_id for outbound in sent if isinstance(outbound, Edit)}
    appearance = _appearance(part, channel)
    return any(
        message_id not in edited and _appearance(shown, channel) == appearance
        for entry in earlier
        if isinstance(entry.delivery.outbound, Send)
        for shown, message_id in _possibly_shown_parts(entry)
    )


def digest(part: Part, channel: Channel) -> str:
    """Return a hash of how a part looks, with which `lastword audit` finds duplicate sends."""
    return hashlib.sha256(_appearance(part, channel).encode()).hexdigest()[:16]


def _appearance(part: Part, channel: Channel) -> str:
    try:
        return json.dumps(channel.appearance(part), sort_keys=True)
    except Exception:
        log.exception("The channel %s could not say how a part looks.", channel.name)
        return json.dumps(part, sort_keys=True)


def _possibly_shown_parts(entry: OutboxEntry) -> Iterator[tuple[Part, str | None]]:
    yield from zip(entry.parts, entry.message_ids, strict=False)
    if entry.doubt_since is not None:
        yield entry.next_part, None
