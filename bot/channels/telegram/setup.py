"""Runs Telegram's steps of `lastword init`: it checks the bot's token, and pairs with the owner."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from telegram.error import NetworkError, TelegramError

from ...config.wizard import Wizard
from ...runtime.utils.clock import Clock
from ...runtime.utils.console import ask, confirm, say
from ...runtime.utils.errors import LastwordError
from . import diagnostics, errors
from .channel import TelegramChannel
from .client import TelegramClient
from .config import TelegramOptions
from .diagnostics import BotProfile
from .errors import RateLimited, TokenRejected
from .parser import UPDATE_TYPES
from .polling import POLL_GRACE_S, POLL_S

PAIRING_S = 600
_PAIRED = "Paired: you are my owner. Finish the setup in your terminal, and then write to me."
_GROUPS_COMMENT = "To allow a group, send /allow in it, or list its id here and send /reload."


def set_up(wizard: Wizard[TelegramOptions]) -> None:
    """Ask for whatever no flag or variable supplies, and write config.toml."""
    given = wizard.from_environment()
    users = (wizard.parse({"allow_users": [wizard.owner]}) if wizard.owner else given).allow_users
    with wizard.editing_config():  # a running bot would take the pairing code
        options, bot = _ask_token(wizard, given)
        say(f"The bot is @{bot.username}.")
        wizard.ask_workspace()
        wizard.offer_voice()
        has_own_server = options.api_url != TelegramOptions().api_url
        section = {
            "token": options.token and options.token.get_secret_value(),
            "api_url": options.api_url if has_own_server else None,
            "proxy": options.proxy and options.proxy.get_secret_value(),
            "allow_users": list(users) or [_find_owner(options, bot, force=wizard.force)],
            "allow_groups": [],
        }
        wizard.write_config(section, {"allow_groups": _GROUPS_COMMENT})
    if given.token not in (None, options.token):
        say("The environment holds another bot token, which overrides this one. Unset it.")
    wizard.log_agent_in()
    wizard.finish(f"write to https://t.me/{bot.username}")


def _ask_token(
    wizard: Wizard[TelegramOptions], given: TelegramOptions
) -> tuple[TelegramOptions, BotProfile]:
    """Return options with a token that Telegram accepts, and the profile of that bot."""
    api_url = wizard.flags.get("api_url") or given.api_url

    def check(token: str) -> tuple[TelegramOptions, BotProfile]:
        if not token:
            raise LastwordError("The token is empty. Paste the one that @BotFather gave you.")
        options = wizard.parse({"token": token, "api_url": api_url, "proxy": given.proxy})
        try:
            return options, asyncio.run(diagnostics.fetch_profile(options))
        except TokenRejected:
            raise LastwordError("Telegram rejected that token. Copy it from @BotFather.") from None

    if token := wizard.flags.get("token") or (given.token and given.token.get_secret_value()):
        return check(token)
    say("In Telegram, send /newbot to @BotFather. It answers with a token.")
    return ask("Bot token (not shown):", check, instead="Give --token.", secret=True)


def _find_owner(options: TelegramOptions, bot: BotProfile, *, force: bool) -> int:
    """Show a one-time code, and return the id of the person who sends it to the bot."""
    if bot.webhook_url and not force:
        confirm(
            f"This bot's messages go to a webhook at {bot.webhook_host}. Remove that, to pair?",
            instead="Give --force to remove it, or --owner.",
        )
    code = f"{secrets.randbelow(10**8):08}"

    async def wait() -> tuple[int, str]:
        async with TelegramChannel(options) as channel:
            return await pair(
                channel.client, code, lambda name: say(f"{name} wrote, but not the code."), Clock()
            )

    say(
        f"To become the owner, send the code {code} to @{bot.username}, or open\n"
        f"  https://t.me/{bot.username}?start={code}\nWaiting…"
    )
    user, name = asyncio.run(wait())
    say(f"Paired with {name} (id {user}).")
    return user


async def pair(
    client: TelegramClient, code: str, on_other_message: Callable[[str], None], clock: Clock
) -> tuple[int, str]:
    """Wait for someone to send `code` in a private chat, and return their id and name.

    `on_other_message` is called with the sender's name for every other private message.
    """
    try:
        async with clock.timeout(PAIRING_S):
            await client.delete_webhook(drop_pending_updates=False)
            update = await _wait_for_code(client, code, on_other_message, clock)
            # Acknowledge the code, or it would become the agent's first task. Later updates are
            # kept.
            await _poll(client, update["update_id"] + 1, 0, clock)
    except TimeoutError:
        raise LastwordError(
            f"The code did not arrive within {PAIRING_S // 60} minutes. Run `lastword init` again."
        ) from None
    except TelegramError as error:
        raise LastwordError(
            f"Pairing failed: {errors.describe(error).rstrip('.')}.\n"
            "Stop any other program that uses this bot, and run `lastword init` again."
        ) from None
    owner = update["message"]["from"]
    with suppress(TelegramError):
        await client.send_message(owner["id"], _PAIRED)
    return owner["id"], owner["first_name"]


async def _wait_for_code(
    client: TelegramClient, code: str, on_other_message: Callable[[str], None], clock: Clock
) -> dict[str, Any]:
    offset = None
    while True:
        batch = await _poll(client, offset, POLL_S, clock)
        offset = batch[-1]["update_id"] + 1 if batch else None
        for update in batch:
            message = update.get("message")
            if message and message["chat"]["type"] == "private":
                # The link sends "/start CODE".
                if "".join(message.get("text", "").removeprefix("/start").split()) == code:
                    return update
                on_other_message(message["from"]["first_name"])


async def _poll(
    client: TelegramClient, offset: int | None, wait_s: int, clock: Clock
) -> list[dict[str, Any]]:
    while True:
        try:
            return await client.raw_updates(
                wait_s + POLL_GRACE_S, offset=offset, timeout=wait_s, allowed_updates=UPDATE_TYPES
            )
        except (NetworkError, RateLimited) as error:
            await clock.sleep(error.seconds if isinstance(error, RateLimited) else 1)
