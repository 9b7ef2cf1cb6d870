import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from lastword.channels.telegram.channel import TelegramChannel
from lastword.channels.telegram.config import TelegramOptions
from lastword.runtime.types.channel import Host
from lastword.runtime.types.messages import Address
from lastword.runtime.utils.memos import Memos
from lastword.testing import FakeTelegram
from lastword.testing.clock import SkippingClock

MENU = {"stop": "Stop the turn", "model": "Choose a model"}


class Rig:
    """A Telegram channel on the fake server, with a dict in place of the engine's inbox."""

    group = -500
    forum = -1001234567890

    def __init__(self, telegram):
        self.telegram = telegram
        self.clock = telegram.clock
        self.ann = telegram.person()
        self.stored = {}  # the memos
        self.inbox = {}
        self.full_disk = False

    def options(self, **changes):
        return TelegramOptions.model_validate(
            {
                "token": self.telegram.token,
                "api_url": self.telegram.url,
                "allow_users": [1001, 1002, 1087968824],
                "allow_groups": [self.group, self.forum],
                **changes,
            }
        )

    def new_channel(self, **changes):
        channel = TelegramChannel(self.options(**changes), self.clock)
        memos = Memos(self.stored, self.stored.__setitem__)
        channel.attach(Host(self.accept, MENU, memos, self.clock, door=None))
        return channel

    async def accept(self, inbounds):
        if self.full_disk:
            raise OSError("database or disk is full")
        for inbound in inbounds:
            self.inbox.setdefault(inbound.key, inbound)

    @asynccontextmanager
    async def listening(self, **changes):
        async with self.new_channel(**changes) as channel:
            self.running = asyncio.create_task(channel.run())
            try:
                yield channel
            finally:
                self.running.cancel()
                with suppress(asyncio.CancelledError):
                    await self.running

    async def received(self):
        """Return all input so far, once the channel has acknowledged every pending update."""
        await self.telegram.until(lambda: not self.telegram.updates.pending)
        return list(self.inbox.values())

    async def poll(self, **changes):
        """Run a new channel until it has received the pending updates, and return all input."""
        async with self.listening(**changes):
            return await self.received()

    async def send(self, outbound, to=None, *, repeat=False):
        """Send a message through the channel, and return the result of each part."""
        address = to if isinstance(to, Address) else Address.parse((to or self.ann).address)
        parts = self.channel.split(outbound)
        return [await self.channel.send(address, part, repeat=repeat, key="") for part in parts]


@pytest.fixture
async def rig():
    async with FakeTelegram(SkippingClock()) as telegram:
        rig = Rig(telegram)
        async with rig.new_channel() as rig.channel:
            yield rig
