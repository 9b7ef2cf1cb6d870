"""Telegram in a running bot: the channel, with its intake."""

from collections.abc import Sequence
from typing import Any

from ...runtime.types.channel import Host
from ...runtime.utils.memos import Memos
from .addresses import TelegramChats
from .channel import TelegramChannel
from .config import TelegramOptions
from .polling import UpdateReceiver


class Telegram(TelegramChannel):
    _intake: UpdateReceiver

    def __init__(self, options: TelegramOptions) -> None:
        super().__init__(options, Memos())
        self._options = options

    def attach(self, host: Host) -> None:
        super().attach(host)
        self.memos, self.chats = host.memos, TelegramChats(self._options, host.memos, host.door)
        self._intake = UpdateReceiver(self, self._options, host.accept, host.clock, host.commands)

    def update_allowlists(self, options: TelegramOptions) -> None:
        self.chats.update_allowlists(options)

    async def run(self) -> None:
        await self._intake.run()

    def routes(self) -> Sequence[Any]:
        return self._intake.routes()

    def problem(self) -> str | None:
        return self._intake.problem()
