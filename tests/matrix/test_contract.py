"""The contract of every channel, in an encrypted direct chat."""

import pytest

from lastword.channels.matrix.config import MatrixOptions
from lastword.testing.contracts import ChannelContract


class TestMatrix(ChannelContract):
    @pytest.fixture
    async def channel(self, world):
        from lastword.channels.matrix.channel import MatrixChannel

        self.world, self.room = world, None
        options = MatrixOptions(**world.chat.settings["matrix"])
        world.chat.configure(matrix=None)
        return MatrixChannel(options, world.keys)

    async def say(self, text):
        self.room = self.room or await self.world.room()
        await self.room.say(text)

    async def shown(self):
        return [message.text for message in await self.room.messages()]

    async def say_as_stranger(self, text):
        eve = await self.world.person("eve")
        shared = await self.world.room(eve)
        await shared.ask("!allow", "allowed")
        await shared.of(eve).say(text, to=self.world.bot)

    def outage(self):
        return self.world.proxy.offline()
