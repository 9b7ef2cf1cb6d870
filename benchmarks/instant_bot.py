"""A bot whose agent and channel take no time, so that workers.py can measure routing alone.

All its chats work in the project that `CROWD_PROJECT` names. It prints each answer as a line.
"""

import asyncio
import os
from collections import defaultdict

from lastword import Bot, Role
from lastword.agents import Opened, Seen, SimpleAgent, ToolCall
from lastword.channels import Sent, TextChannel

CHATS = 32


class Instant(SimpleAgent):
    name = "instant"

    async def work(self, start, line):
        line.tell(Opened(start.conversation, "none"))
        line.tell(Seen(tuple(item.id for item in start.inputs)))
        await line.call(ToolCall("1", "chat", "message", {"text": "Done.", "final": True}))


class Crowd(TextChannel):
    """A channel with no rate limits, whose chats write again as soon as they are answered."""

    name = "crowd"

    def __init__(self):
        self._shown = defaultdict(asyncio.Queue)

    def role(self, person):
        return Role.OWNER

    async def run(self):
        await asyncio.gather(*(self._chat(str(number)) for number in range(CHATS)))

    async def show(self, address, message, key):
        self._shown[address.chat].put_nowait(message.text)
        return Sent(key)

    async def _chat(self, chat):
        await self.receive(chat, f"/project {os.environ['CROWD_PROJECT']}", person="ann")
        await self._shown[chat].get()
        while True:
            await self.receive(chat, "Hello", person="ann")
            while (text := await self._shown[chat].get()).startswith("No worker"):
                pass
            print(text, flush=True)


bot = Bot()
bot.add_agent(Instant())
bot.add_channel(Crowd())
