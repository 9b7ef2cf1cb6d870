"""What Telegram says about a bot. Asking takes none of its messages."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from telegram.error import TelegramError

from . import errors
from .channel import TelegramChannel
from .config import TelegramOptions
from .errors import TelegramUnreachable


@dataclass(frozen=True)
class BotProfile:
    username: str
    privacy_mode: bool
    webhook_url: str  # its path may hold another program's secret: show only the host
    webhook_error: str | None  # why updates are waiting

    @property
    def webhook_host(self) -> str | None:
        return urlsplit(self.webhook_url).hostname


async def read(options: TelegramOptions) -> BotProfile:
    """Raises `LastwordError`."""
    async with TelegramChannel(options) as telegram:
        me = await telegram.client.identify()
        try:
            webhook = await telegram.client.get_webhook_info()
        except TelegramError as error:
            cause = errors.describe(error)
            raise TelegramUnreachable(f"Telegram cannot be reached: {cause}. Try again.") from None
    return BotProfile(
        me.username or "",
        not me.can_read_all_group_messages,
        webhook.url or "",
        webhook.last_error_message if webhook.pending_update_count else None,
    )
