"""Finds the conversation that an event, a source or a schedule is meant for."""

from collections.abc import Mapping
from typing import TypeVar

from .registry import DEFAULT_CHANNEL, channel_descriptors, reserved_source_names
from .runtime.channels import ChannelManager
from .runtime.config import ScheduleOptions, SourceOptions
from .runtime.events.event import posted, source_name
from .runtime.types.messages import Address, Inbound
from .runtime.utils.errors import LastwordError

Targeted = TypeVar("Targeted", SourceOptions, ScheduleOptions)


class TargetNotAllowed(LastwordError):
    """The target is not a chat that the bot may write to."""

    def __init__(self, setting: str, address: Address, channels: ChannelManager) -> None:
        if not channels.serves(address):
            fix = f"It must be {channels.address_form}."
        elif descriptor := channel_descriptors().get(address.channel):
            fix = f"Add it to {descriptor.allowlist_settings}."
        else:
            fix = f"The channel {address.channel} refuses it."
        super().__init__(f"{setting}: {address} is not allowed. {fix}")


def build_event(
    text: str, source: str, target: str | None, id: str | None, channels: ChannelManager
) -> Inbound:
    """Validate an event from `Bot.notify` or `POST /events`, and return it as input."""
    if not text.strip():
        raise LastwordError("content: it is empty.")
    name = source_name(source, reserved_source_names(channel.name for channel in channels))
    return posted(name, _resolve_target(target, channels), text, id or None)


def _resolve_target(target: str | None, channels: ChannelManager) -> Address:
    try:
        form = channels.address_form
        named = channels.default_target() if target is None else Address.parse(target, form)
    except ValueError as error:
        raise LastwordError(f"target: {error}.") from None
    if named is None:
        raise LastwordError(
            f"target: needed, since {DEFAULT_CHANNEL}.allow_users is empty and no channel has a "
            "default."
        )
    if not (address := channels.resolve(named)):
        raise TargetNotAllowed("target", named, channels)
    return address


def resolve_targets(
    section: str, entries: Mapping[str, Targeted], channels: ChannelManager
) -> dict[str, Targeted]:
    """Return the sources or schedules of a section, with each target in its canonical form."""
    result = dict(entries)
    for name, entry in entries.items():
        # A chat that an owner has removed must not stop the start. Its events are dropped instead.
        if entry.target and not channels.was_removed(entry.target):
            if not (target := channels.resolve(entry.target)):
                raise TargetNotAllowed(f"{section}.{name}.target", entry.target, channels)
            result[name] = entry.model_copy(update={"target": target})
    return result
