"""Puts things to a channel, and turns whatever it does, a fault too, into a result."""

import json
import logging
from dataclasses import replace
from typing import Any, TypeVar

from ..types.channel import Channel, Part, Result, Unknown, Unsendable
from ..types.messages import Address, Edit, Outbound, React, Send, Status, Toast
from ..utils.clock import Clock
from ..utils.fault_isolation import IsolatedError, run_isolated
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


async def send(
    channel: Channel, address: Address, part: Part, clock: Clock, *, repeat: bool, key: str
) -> Result:
    """A channel that raises or hangs may have shown the part first, so that is a doubt."""

    async def call() -> Result:
        result = await channel.send(address, part, repeat=repeat, key=key)
        if not isinstance(result, Result):
            raise TypeError(f"A send gives Sent, Retry, Refused or Unknown, and not {result!r}.")
        return result

    try:
        return await run_isolated(f"A send to {address}", call, channel.timeout_s, clock)
    except IsolatedError as fault:
        return Unknown(f"the channel {fault}")
