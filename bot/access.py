"""Who is allowed, for a command that runs beside the bot or without it."""

from .channels.allowlist import AllowlistChannel, first_owner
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


def _channels(settings: Settings) -> list[AllowlistChannel]:
    telegram, matrix = settings.telegram, settings.matrix
    found = [AllowlistChannel("telegram", telegram.allow_users, telegram.allow_groups)]
    return found + (
        [AllowlistChannel("matrix", matrix.allow_users, matrix.allow_rooms)] if matrix else []
    )
