"""On Matrix, a person's private conversation is each of their direct rooms."""

import pytest

from lastword.testing import final
from tests.public.traces import MARKER, OTHERS, assert_forgotten, files_with

pytestmark = pytest.mark.slow


async def test_every_direct_room_of_the_person_is_forgotten(world):
    chat = world.chat
    world.allow(bob := await world.person("bob"))
    await chat.start()
    first, second = await world.room(), await world.room(encrypted=False)
    for room, text in ((first, MARKER), (second, MARKER), (await world.room(by=bob), OTHERS)):
        chat.model.will(final(f"About {text}"))
        await room.ask(text, "About")

    await first.ask("!forget", "cannot be undone")
    await first.ask("1", "I have deleted our conversation.")

    await chat.settle()
    assert_forgotten(chat)
    assert files_with(OTHERS, chat.home.path)
    await chat.restart(crash=True)
    chat.model.will(final("Still here."))
    await second.ask("Hello", "Still here.")
    assert_forgotten(chat)
