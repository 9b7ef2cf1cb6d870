import asyncio
from collections import defaultdict

from lastword import Bot
from lastword.channels import Sent, TextChannel
from lastword.testing import FakeAgent, Gate


class Rooms(TextChannel):
    """A channel in memory."""

    name = "rooms"

    def __init__(self):
        self.texts = defaultdict(list)

    async def show(self, address, message, key):
        self.texts[str(address)].append(message.text)
        return Sent(key)

    @property
    def lobby(self):
        return self.texts["rooms:lobby"]

    async def say(self, text, **more):
        return await self.receive("lobby", text, person="bob", **more)


def standalone_bot(chat, home="own"):
    """Return a bot that runs without the kit, and its channel. It uses the fake agent."""
    settings = {"agent": {"name": "fake", "workspace": chat.workspace}}
    bot, rooms = Bot(settings, home=chat.folder / home), Rooms()
    bot.add_channel(rooms)
    bot.add_agent(FakeAgent(chat.model))
    return bot, rooms


class Hang(Gate):
    async def forever(self, *_, **__):
        """Wait at the gate, and ignore the first cancellation."""
        try:
            await self.pass_through()
        except asyncio.CancelledError:
            await self.pass_through()


def tracebacks(caplog):
    return "\n".join(caplog.handler.format(record) for record in caplog.records if record.exc_info)
