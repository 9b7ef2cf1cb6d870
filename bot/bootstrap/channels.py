"""Chooses and builds the channels that a bot serves."""

from ..config.settings import Settings
from ..registry import DEFAULT_CHANNEL, Extensions, channel_descriptors
from ..runtime.types.channel import Channel
from ..runtime.utils.home import Home


def served_channel_names(settings: Settings, extensions: Extensions) -> list[str]:
    """Return the built-in channels that have settings, or the default one if there is no other."""
    names = settings.configured_channels()
    return names if names or extensions.channels else [DEFAULT_CHANNEL]


def build_channels(settings: Settings, extensions: Extensions, home: Home) -> list[Channel]:
    """Return the built-in channels that the bot serves, followed by its custom ones."""
    built_in = [
        channel_descriptors()[name].build(getattr(settings, name), home)
        for name in served_channel_names(settings, extensions)
    ]
    return [*built_in, *extensions.channels.values()]
