"""A channel whose far end drops a second send with the same key."""

import pytest

from lastword import Bot
from lastword.channels import REPEAT_MARK, ChannelAbilities, Unknown
from lastword.testing import final, progress
from tests.api.helpers import Rooms


class Remembering(Rooms):
    """The answer to each first try is lost, and then `meanwhile` happens."""

    abilities = ChannelAbilities(dedup_s=3600)

    def __init__(self, meanwhile):
        super().__init__()
        self._meanwhile = meanwhile
        self._tries = []

    async def show(self, address, message, key):
        self._tries.append(key)
        if self._tries.count(key) > 1:
            return await super().show(address, message, key)
        self._meanwhile(self)
        return Unknown("the answer was lost")


async def shown(chat, meanwhile, *steps):
    bot, rooms = Bot(), Remembering(meanwhile)
    bot.add_channel(rooms)
    chat.use(bot)
    chat.use_fake_agent()
    chat.model.will(*steps)
    await chat.start()
    await rooms.say("Hello")
    await chat.settle()
    return rooms.lobby


async def test_progress_and_finals_are_resent_without_the_repeat_mark(chat):
    texts = await shown(chat, lambda _: None, progress("Looking"), final("Done."))
    assert texts == ["Looking", "Done."]


@pytest.mark.parametrize("why", ["too late", "a new login"])
async def test_a_resend_gets_the_repeat_mark_if_the_server_may_have_forgotten_its_key(chat, why):
    def meanwhile(rooms):
        chat.clock.advance(3601 if why == "too late" else 1)
        if why == "a new login":
            rooms.dedup_since = chat.clock.now()

    (text,) = await shown(chat, meanwhile, final("Done."))
    assert text.startswith("Done.") and text.endswith(REPEAT_MARK)
