"""Tells the application how to configure, build, check and set up the Telegram channel."""

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from ...runtime.types.channel import Channel, Part
from ...runtime.types.messages import Address
from ...runtime.utils.errors import LastwordError
from ...runtime.utils.home import Home
from ..allowlist import AllowlistChannel
from ..descriptor import ChannelDescriptor, GeneratedFile
from .addresses import ADDRESS_FORM, MOVED_MEMO, NAME, TelegramChats
from .config import TelegramOptions

if TYPE_CHECKING:
    from ...config.wizard import Wizard
    from ...diagnostics import ChannelDiagnosis
    from ...runtime.access.roles import AccessControl


class TelegramDescriptor(ChannelDescriptor[TelegramOptions]):
    name = NAME
    options_type = TelegramOptions
    variables = {"TELEGRAM_BOT_TOKEN": "token"}  # noqa: RUF012
    library_loggers = ("telegram",)
    init_flags = ("token", "api_url")

    @property
    def allowlist_settings(self) -> str:
        return "telegram.allow_users or allow_groups"

    def validate(self, options: TelegramOptions, *, has_http: bool) -> None:
        if options.webhook_url and not has_http:
            raise LastwordError("telegram.webhook_url needs a port to listen on. Set http.port.")

    def build(self, options: TelegramOptions, home: Home) -> Channel:
        _import_library()
        from .channel import TelegramChannel

        return TelegramChannel(options)

    def allowlist(self, options: TelegramOptions) -> Channel:
        return AllowlistChannel(NAME, ADDRESS_FORM, options.allow_users, options.allow_groups)

    def resolve_target(
        self, options: TelegramOptions, home: Home, access: "AccessControl", address: Address
    ) -> Address | None:
        from ...runtime.store.memos import stored_memos

        if address.topic and not address.topic.isdecimal():
            raise ValueError(f"{str(address)!r} is not {ADDRESS_FORM}")
        if not re.fullmatch(r"-?[0-9]+", address.chat):
            return None
        chats = TelegramChats(options, stored_memos(home.database, MOVED_MEMO))
        target = chats.address(int(address.chat), int(address.topic or 0))
        if (is_allowed := access.chat(target)) is None:
            to_visitor = int(address.chat) > 0 and access.is_visitor(target.whole_chat)
            is_allowed = to_visitor or chats.allows_chat(int(address.chat))
        return target if is_allowed else None

    def as_shown(self, text: str, parts: Sequence[Part]) -> tuple[str, Sequence[GeneratedFile]]:
        from .formatting import as_shown

        return as_shown(text, parts)

    async def diagnose(self, options: TelegramOptions, diagnosis: "ChannelDiagnosis") -> None:
        from .diagnostics import diagnose

        await diagnose(options, diagnosis)

    def set_up(self, wizard: "Wizard[TelegramOptions]") -> None:
        from .setup import set_up

        set_up(wizard)


def _import_library() -> None:
    """Import python-telegram-bot as if `cryptography` were not installed, which saves 2.4 MB.

    The library needs that only for Telegram Passport, which Lastword does not use.
    """
    if "cryptography" not in sys.modules:
        sys.modules["cryptography"] = None  # type: ignore[assignment]
        try:
            import_module("telegram")
        finally:
            del sys.modules["cryptography"]


DESCRIPTOR = TelegramDescriptor()
