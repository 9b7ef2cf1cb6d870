"""Runs Telegram's checks for `lastword doctor`, without consuming any of the bot's messages."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from telegram.error import TelegramError

from ...diagnostics import ChannelDiagnosis, CheckWarning
from ...runtime.utils.errors import LastwordError
from . import errors
from .addresses import NAME
from .channel import TelegramChannel
from .config import TelegramOptions
from .errors import TelegramUnreachable


@dataclass(frozen=True)
class BotProfile:
    """What Telegram reports about a bot's account and its webhook."""

    username: str
    privacy_mode: bool
    webhook_url: str  # its path may hold another program's secret: show only the host
    webhook_error: str | None  # the last delivery error, if updates are waiting

    @property
    def webhook_host(self) -> str | None:
        return urlsplit(self.webhook_url).hostname


async def fetch_profile(options: TelegramOptions) -> BotProfile:
    """Ask Telegram for the bot's profile. Raises `LastwordError`."""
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


async def diagnose(options: TelegramOptions, diagnosis: ChannelDiagnosis) -> None:
    """Check the token, the allowed people, the webhook and privacy mode."""
    report, bot = diagnosis.report, None
    with report.check("token"):
        bot = await fetch_profile(options)
        report.ok(f"@{bot.username}")
    if not bot:
        report.skip(("people", "webhook", "groups"), "the token works")
        return
    with report.check("people"):
        if not options.allow_users:
            raise LastwordError(
                "Nobody is allowed. Run `lastword init`, or set telegram.allow_users."
            )
        report.ok(diagnosis.describe_people())
    with report.check("webhook"):
        report.ok(_check_webhook(options, bot))
    with report.check("groups"):
        has_groups = any(group.channel == NAME for group in diagnosis.read_access().groups())
        report.ok(_check_privacy_mode(bot, has_groups=has_groups))


def _check_webhook(options: TelegramOptions, bot: BotProfile) -> str:
    if not bot.webhook_url:
        if options.webhook_url:
            return "The webhook will be set when the bot starts."
        return "No webhook is set, so the bot polls Telegram."
    if bot.webhook_url != options.webhook_url:
        raise LastwordError(
            f"The bot's messages go to another webhook, at {bot.webhook_host}. `lastword run` "
            "takes them over.\nIf another program needs them, give Lastword a bot of its own."
        )
    if bot.webhook_error:
        raise LastwordError(
            f"Telegram cannot deliver to it: {bot.webhook_error}.\n"
            "Check that the bot runs, and that the proxy leads to /telegram on http.port."
        )
    return f"Set, at {bot.webhook_host}."


def _check_privacy_mode(bot: BotProfile, *, has_groups: bool) -> str:
    if not bot.privacy_mode:
        return "Privacy mode is off, so mentions reach the bot."
    if not has_groups:
        return "Privacy mode is on, which matters only once you allow a group."
    raise CheckWarning(
        "Privacy mode is on, so a mention reaches the bot only where it is an admin.\n"
        "Send /setprivacy to @BotFather, choose Disable, and add the bot to each group again."
    )
