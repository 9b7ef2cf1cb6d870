"""Telegram's channel and intake, opened together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from runtime.conversation.commands import MENU
from runtime.protocols.channel import Accept
from runtime.support.clock import Clock
from runtime.support.memos import Memos

from ...settings import TelegramOptions
from .channel import TelegramChannel
from .chats import NAME
from .intake import Intake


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
