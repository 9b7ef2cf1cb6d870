"""Who is allowed, for a command that runs beside the bot or without it."""

from .channels import Channel
from .channels.allowlist import first_owner
from .channels.matrix.descriptor import DESCRIPTOR as MATRIX
from .channels.telegram.descriptor import DESCRIPTOR as TELEGRAM
from .config.settings import Settings
from .runtime.access.roles import AccessControl
from .runtime.store.reports.memos import stored_memos
from .runtime.types.messages import Address
from .runtime.utils.clock import Clock
from .runtime.utils.home import Home


def roster(settings: Settings, home: Home) -> AccessControl:
    return AccessControl(_channels(settings), settings.access, stored_memos(home.database), Clock())


def default_target(settings: Settings, home: Home) -> Address | None:
    listed = (Address(each.name, id) for each in _channels(settings) for id in each.people())
    return first_owner(listed, roster(settings, home).role)


def _channels(settings: Settings) -> list[Channel]:
    channels = [TELEGRAM.allowlist(settings.telegram)]
    return channels + ([MATRIX.allowlist(settings.matrix)] if settings.matrix else [])
