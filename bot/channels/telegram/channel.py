"""Telegram behind the engine's `Channel` protocol."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from telegram import User
from telegram.error import InvalidToken, TelegramError

from ...runtime.types.channel import Channel, ChannelAbilities, Part, Rate, Result, Retry
from ...runtime.types.messages import Address, Attachment, Outbound, Role, Status
from ...runtime.utils.clock import Clock
from ...runtime.utils.errors import LastwordError
from ...runtime.utils.memos import Memos
from . import files, formatting, sender
from .addresses import ADDRESS_FORM, NAME, TelegramChats
from .client import ResponseLost, TelegramClient
from .config import TelegramOptions

_FIX_TOKEN = "Copy it from @BotFather into telegram.token or TELEGRAM_BOT_TOKEN."


class TokenRejected(LastwordError):
    def __init__(self) -> None:
        super().__init__(f"Telegram rejected the bot token. {_FIX_TOKEN}")


class TelegramUnreachable(LastwordError):
    """Telegram did not answer. It may later."""


class TelegramChannel(Channel):
    name = NAME
    abilities = ChannelAbilities(
        buttons=True, edits=True, reactions=True, files=True, status=True, typing_s=5
    )
    timeout_s = None  # each call has its own

    def __init__(self, options: TelegramOptions, memos: Memos, clock: Clock | None = None) -> None:
        token = options.token.get_secret_value() if options.token else ""
        if not token:
            raise LastwordError(
                "No bot token is set. Run `lastword init`, or set TELEGRAM_BOT_TOKEN."
            )
        if not re.fullmatch(r"\d+:[\w-]+", token, re.ASCII):
            raise LastwordError(f"The bot token is not of the form 123456:ABC-def. {_FIX_TOKEN}")
        # A bot's own clock is not passed: time that a test skips must leave no send in doubt.
        self.bot = TelegramClient(token, options, clock or Clock())
        self.abilities = replace(self.abilities, file_bytes=self.bot.upload_bytes)
        self.chats = TelegramChats(options, memos)
        self.memos = memos
        self._username: str | None = None

    async def open(self) -> None:
        await self.bot.request.initialize()  # `Bot.initialize` would call Telegram

    async def close(self) -> None:
        await self.bot.request.shutdown()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def identify(self) -> User:
        """Raises `TokenRejected` or `TelegramUnreachable`."""
        try:
            me = await self.bot.get_me()
        except InvalidToken:
            raise TokenRejected from None
        except (TelegramError, KeyError, TypeError) as error:
            cause = error if isinstance(error, TelegramError) else "that is not the Bot API"
            raise TelegramUnreachable(
                f"Telegram cannot be reached: {cause}. Check the network and telegram.api_url."
            ) from None
        self._username = me.username
        return me

    @property
    def address_form(self) -> str:
        return ADDRESS_FORM

    @property
    def default_target(self) -> Address | None:
        return self.chats.first_owner()

    def role(self, person: str) -> Role | None:
        if person not in self.chats.listed:
            return None
        return Role.OWNER if person == self.chats.users[0] else Role.MEMBER

    def people(self) -> Sequence[str]:
        return self.chats.users

    def groups(self) -> Sequence[Address]:
        return [self.chats.address(each, None) for each in self.chats.groups]

    def private_chat(self, person: str) -> Address | None:
        return Address(NAME, person) if person.isdecimal() else None

    def invitation(self, code: str) -> str | None:
        return self._username and f"https://t.me/{self._username}?start={code}"

    def resolve(self, address: Address) -> Address | None:
        if not re.fullmatch(rf"{NAME}:-?[0-9]+(/[0-9]+)?", str(address)):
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
        message = outbound.as_message() if isinstance(outbound, Status) else outbound
        return formatting.split(message, self.bot.upload_bytes)

    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        if repeat and not await self._answers():
            return Retry("Telegram does not answer")
        return await sender.send(self.bot, self.chats, address, part, repeat)

    async def fetch(self, attachment: Attachment) -> bytes | Path:
        return await files.fetch(self.bot, attachment)

    async def _answers(self) -> bool:
        """A part has few copies, and an outage that drops connections must not use them up."""
        try:
            await self.bot.call("getMe")
        except TelegramError as error:
            return not isinstance(error, ResponseLost)
        return True
