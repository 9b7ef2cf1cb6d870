"""Implements `Channel` for Telegram, by joining its client, update receiver and sender."""

import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from telegram.error import TelegramError

from ...runtime.types.channel import (
    ChannelAbilities,
    Host,
    Part,
    PrefetchingChannel,
    Rate,
    Result,
    Retry,
)
from ...runtime.types.messages import Address, Attachment, Inbound, Kind, Outbound, Role, Status
from ...runtime.utils.clock import Clock
from ...runtime.utils.memos import Memos
from . import formatting, media, sender
from .addresses import ADDRESS_FORM, NAME, TelegramChats
from .client import TelegramClient
from .config import TelegramOptions
from .edits import delete_checksums
from .errors import ResponseLost
from .lost_statuses import LostStatuses
from .polling import Prefetcher, UpdateReceiver
from .topics import UnnamedTopics


class TelegramChannel(PrefetchingChannel):
    name = NAME
    abilities = ChannelAbilities(
        buttons=True,
        edits=True,
        reactions=True,
        files=True,
        status=True,
        status_details=True,
        typing_s=5,
    )
    timeout_s = None  # each call has its own timeout

    # These are set by `attach`.
    _receiver: UpdateReceiver
    _topics: UnnamedTopics
    _statuses: LostStatuses

    def __init__(self, options: TelegramOptions, clock: Clock | None = None) -> None:
        self._options = options
        # Timeouts do not use the host's clock, so time that a test skips cannot time out a send.
        self.client = TelegramClient(options, clock or Clock())
        self.abilities = replace(self.abilities, file_bytes=self.client.upload_bytes)
        self.chats = TelegramChats(options, Memos())
        self._prefetcher = Prefetcher(self.client)

    @asynccontextmanager
    async def prefetching(self) -> AsyncIterator[None]:
        async with self.client.request:
            self._prefetcher.start(poll=not self._options.webhook_url)
            try:
                yield
            finally:
                await self._prefetcher.discard()

    def attach(self, host: Host) -> None:
        super().attach(host)
        self.chats = TelegramChats(self._options, host.memos, host.door)
        self._topics = UnnamedTopics(host.memos)
        self._statuses = LostStatuses(self.client, host)
        receiver_host = replace(host, accept=self._accept)
        self._receiver = UpdateReceiver(
            self.client, self._prefetcher, self.chats, self._options, receiver_host
        )

    async def _accept(self, batch: Sequence[Inbound]) -> None:
        assert self.host
        for inbound in batch:
            if inbound.message_id and inbound.kind is not Kind.PRESS and not inbound.edited:
                chat = self.chats.current_id(inbound.conversation)
                self._statuses.saw(chat, int(inbound.message_id))
        await self.host.accept(batch)

    async def delete_chat(self, chat: str) -> None:
        assert self.host
        delete_checksums(self.host.memos, chat)
        self._topics.delete_chat(int(chat))
        self._statuses.delete_chat(int(chat))

    async def name_topic(self, address: Address, title: str) -> None:
        await self._topics.name(self.client, int(address.chat), int(address.topic or 0), title)

    def update_allowlists(self, options: TelegramOptions) -> None:
        self.chats.update_allowlists(options)

    async def open(self) -> None:
        await self.client.request.initialize()  # `Bot.initialize` would call Telegram

    async def run(self) -> None:
        await self._receiver.run()

    async def close(self) -> None:
        if self.host:
            await self._statuses.close()
        await self.client.request.shutdown()

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def routes(self) -> Sequence[Any]:
        return self._receiver.routes()

    def problem(self) -> str | None:
        return self._receiver.problem()

    @property
    def address_form(self) -> str:
        return ADDRESS_FORM

    @property
    def default_target(self) -> Address | None:
        return self.chats.first_owner()

    def role(self, person: str) -> Role | None:
        return self.chats.roles.get(person)

    def people(self) -> Sequence[str]:
        return list(self.chats.roles)

    def groups(self) -> Sequence[Address]:
        return [self.chats.address(group, None) for group in self.chats.groups]

    def private_chat(self, person: str) -> Address | None:
        return Address(NAME, person) if person.isdecimal() else None

    def invitation(self, code: str) -> str | None:
        username = self._receiver.username
        return username and f"https://t.me/{username}?start={code}"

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
        """Return Telegram's rate limits, which apply to a whole chat and not to each topic."""
        rates = [Rate(f"{NAME}:{address.chat}", 5, 5), Rate(NAME, 30, 1)]
        if not self.is_private(address):
            # Telegram counts a call when it arrives, so exactly 60 s would sometimes get a 429.
            rates.append(Rate(f"{NAME}:{address.chat}:minute", 20, 62))
        return rates

    def split(self, outbound: Outbound) -> Sequence[Part]:
        if isinstance(outbound, Status):
            return [{**part, "status": True} for part in formatting.split(outbound.as_message())]
        return formatting.split(outbound, self.client.upload_bytes)

    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        if repeat and not await self._is_reachable():
            return Retry("Telegram does not answer")
        send = partial(sender.send, self.client, self.chats, address, part, repeat)
        if part["do"] not in sender.NEW_MESSAGE:
            return await send()
        chat = self.chats.current_id(address)
        if part.get("status"):
            return await self._statuses.send_status(chat, part["text"], send)
        return await self._statuses.send(chat, send, keeps_buttons=bool(part.get("buttons")))

    async def fetch(self, attachment: Attachment) -> bytes | Path:
        return await media.download(self.client, attachment)

    async def _is_reachable(self) -> bool:
        """Return whether Telegram responds at all.

        The outbox resends a part only a few times, and an outage that drops connections must not
        use those attempts up.
        """
        try:
            await self.client.call("getMe")
        except TelegramError as error:
            return not isinstance(error, ResponseLost)
        return True
