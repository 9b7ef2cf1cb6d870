"""Works out who is allowed, for command-line tools that run outside the bot's process."""

from .channels.allowlist import first_owner
from .config.settings import Settings
from .registry import channel_descriptors
from .runtime.access.roles import AccessControl
from .runtime.store.access import stored_access
from .runtime.types.channel import Channel
from .runtime.types.messages import Address
from .runtime.utils.clock import Clock
from .runtime.utils.home import Home


def load_access_control(settings: Settings, home: Home) -> AccessControl:
    """Return the access control that the settings and the owners' stored decisions give."""
    return AccessControl(
        allowlist_channels(settings), settings.access, stored_access(home.database), Clock()
    )


def default_target(settings: Settings, home: Home) -> Address | None:
    """Return the chat that receives events that name no target, which is normally an owner's."""
    listed = (
        Address(channel.name, id)
        for channel in allowlist_channels(settings)
        for id in channel.people()
    )
    return first_owner(listed, load_access_control(settings, home).role)


def allowlist_channels(settings: Settings) -> list[Channel]:
    """Return a stub for each built-in channel that knows only who and what it allows."""
    return [
        channel_descriptors()[name].allowlist(options)
        for name, options in settings.channel_sections().items()
    ]
