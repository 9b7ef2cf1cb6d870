"""Telegram behind the engine's `Channel` protocol."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from telegram import User
from telegram.error import InvalidToken, TelegramError

from runtime.protocols.channel import Part, Rate, Result, Retry, Unfetchable
from runtime.protocols.messages import Address, Attachment, Outbound
from runtime.support.errors import LastwordError
from runtime.support.memos import Memos

from ...settings import TelegramOptions
from . import files, parts, sending
from .api import Api, Lost
from .chats import NAME, Chats

_FIX_TOKEN = "Copy it from @BotFather into telegram.token or TELEGRAM_BOT_TOKEN."


class TokenRejected(LastwordError):
    def __init__(self) -> None:
        super().__init__(f"Telegram rejected the bot token. {_FIX_TOKEN}")


class Unreachable(LastwordError):
    """Telegram did not answer. It may later."""


class TelegramChannel:
    name = NAME

    def __init__(self, options: TelegramOptions, memos: Memos) -> None:
        token = options.token.get_secret_value() if options.token else ""
        if not token:
            raise LastwordError(
                "No bot token is set. Run `lastword init`, or set TELEGRAM_BOT_TOKEN."
            )
        if not re.fullmatch(r"\d+:[\w-]+", token, re.ASCII):
            raise LastwordError(f"The bot token is not of the form 123456:ABC-def. {_FIX_TOKEN}")
        self.bot = Api(token, options)
        self.chats = Chats(options, memos)
        self.memos = memos

    async def __aenter__(self) -> Self:
        await self.bot.request.initialize()  # `Bot.initialize` would call Telegram
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.bot.request.shutdown()

    async def identify(self) -> User:
        """Raises `TokenRejected` or `Unreachable`."""
        try:
            return await self.bot.get_me()
        except InvalidToken:
            raise TokenRejected from None
        except (TelegramError, KeyError, TypeError) as error:
            cause = error if isinstance(error, TelegramError) else "that is not the Bot API"
            raise Unreachable(
                f"Telegram cannot be reached: {cause}. Check the network and telegram.api_url."
            ) from None

    def resolve(self, address: Address) -> Address | None:
        if address.channel != NAME or not re.fullmatch(r"-?[0-9]+", address.chat):
            return None
        chat = int(address.chat)
        if not self.chats.allows_chat(chat):
            return None
        return self.chats.address(chat, int(address.topic or 0))

    def is_private(self, address: Address) -> bool:
        return not address.chat.startswith("-")

    def rates(self, address: Address) -> Sequence[Rate]:
        """Per chat and not per topic, as Telegram counts."""
        rates = [Rate(f"{NAME}:{address.chat}", 5, 5), Rate(NAME, 30, 1)]
        if not self.is_private(address):
            # Telegram counts a call when it arrives, so a minute to the dot would earn a 429.
            rates.append(Rate(f"{NAME}:{address.chat}:minute", 20, 62))
        return rates

    def split(self, outbound: Outbound) -> Sequence[Part]:
        return parts.split(outbound, self.bot.upload_bytes)

    async def send(self, address: Address, part: Part, *, repeat: bool) -> Result:
        if repeat and not await self._answers():
            return Retry("Telegram does not answer")
        return await sending.send(self.bot, self.chats, address, part, repeat)

    async def fetch(self, attachment: Attachment) -> bytes:
        if isinstance(content := await files.fetch(self.bot, attachment), Path):
            raise Unfetchable("the Bot API server keeps it on its disk")
        return content

    async def _answers(self) -> bool:
        """A part has few copies, and an outage that drops connections must not use them up."""
        try:
            await self.bot.call("getMe")
        except TelegramError as error:
            return not isinstance(error, Lost)
        return True
