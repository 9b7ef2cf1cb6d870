"""Finds the conversation that an event, a source or a schedule is meant for."""

from collections.abc import Mapping
from typing import TypeVar

from .channels import BUILT_IN
from .runtime.channels import ChannelManager
from .runtime.config import ScheduleOptions, SourceOptions
from .runtime.events.event import posted, source_name
from .runtime.types.messages import Address, Inbound
from .runtime.utils.errors import LastwordError

Targeted = TypeVar("Targeted", SourceOptions, ScheduleOptions)


class NotAllowed(LastwordError):
    def __init__(self, setting: str, address: Address, channels: ChannelManager) -> None:
        if not channels.serves(address):
            fix = f"It must be {channels.address_form}."
        elif address.channel == "telegram":
            fix = "Add it to telegram.allow_users or allow_groups."
        elif address.channel == "matrix":
            fix = "Add it to matrix.allow_users or allow_rooms."
        else:
            fix = f"The channel {address.channel} refuses it."
        super().__init__(f"{setting}: {address} is not allowed. {fix}")


def channel_names(channels: ChannelManager) -> list[str]:
    """No source may go by one of these."""
    return [*BUILT_IN, *(each.name for each in channels)]


def event(
    text: str, source: str, target: str | None, id: str | None, channels: ChannelManager
) -> Inbound:
    if not text.strip():
        raise LastwordError("content: it is empty.")
    return posted(source_name(source, channel_names(channels)), _find(target, channels), text, id)


def _find(target: str | None, channels: ChannelManager) -> Address:
    try:
        form = channels.address_form
        named = channels.default_target() if target is None else Address.parse(target, form)
    except ValueError as error:
        raise LastwordError(f"target: {error}.") from None
    if named is None:
        raise LastwordError(
            "target: needed, since telegram.allow_users is empty and no channel has a default."
        )
    if not (address := channels.resolve(named)):
        raise NotAllowed("target", named, channels)
    return address


def resolved(
    section: str, options: Mapping[str, Targeted], channels: ChannelManager
) -> dict[str, Targeted]:
    """With each target in its channel's own spelling."""
    result = dict(options)
    for name, each in options.items():
        # A removal from the chat must not keep the bot from starting. Its events are dropped.
        if each.target and not channels.was_removed(each.target):
            if not (target := channels.resolve(each.target)):
                raise NotAllowed(f"{section}.{name}.target", each.target, channels)
            result[name] = each.model_copy(update={"target": target})
    return result
