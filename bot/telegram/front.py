"""Telegram's channel and intake, opened together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bot.settings import TelegramOptions
from bot.telegram.channel import TelegramChannel
from bot.telegram.chats import NAME
from bot.telegram.intake import Intake
from runtime.channel import Accept
from runtime.clock import Clock
from runtime.commands import MENU
from runtime.memos import Memos


class Telegram:
    name = NAME

    def __init__(self, options: TelegramOptions) -> None:
        self._options = options

    @asynccontextmanager
    async def open(
        self, memos: Memos, accept: Accept, clock: Clock
    ) -> AsyncIterator[tuple[TelegramChannel, Intake]]:
        async with TelegramChannel(self._options, memos) as channel:
            yield channel, Intake(channel, self._options, accept, clock, MENU)
