"""With `access.open`, anyone on Matrix may write in a direct chat, and nowhere else."""

import pytest

from lastword.testing import final
from tests.cli.helpers import Machine

pytestmark = pytest.mark.slow


@pytest.fixture
async def zoe(world):
    world.chat.configure(agent={"profile": "assistant"}, access={"open": True})
    await world.chat.start()
    return await world.person("zoe")


async def test_a_visitor_is_answered_in_each_direct_chat_until_blocked(world, zoe):
    first, second = await world.room(by=zoe), await world.room(by=zoe)
    world.chat.model.will(final("One."), final("Two."))
    await first.ask("Hello", "One.")
    await second.ask("Hello", "Two.")
    owners = await world.room()
    await owners.ask(f"!people matrix:{zoe.id} block", "is blocked")
    await second.say("Hello?")
    await owners.ask("!people blocked", ": blocked")
    assert await second.texts() == ["Two."]


@pytest.mark.parametrize("role", ["visitor", "member"])
async def test_notify_reaches_a_person_whom_the_settings_do_not_list(world, zoe, role):
    room, chat = await world.room(by=zoe), world.chat
    chat.model.will(final("Hello."), final("It has shipped."))
    await room.ask("Hello", "Hello.")
    if role == "member":
        await (await world.room()).ask(f"!people matrix:{zoe.id} member", "member")
    result = await Machine.lastword(chat, "notify", "--target", f"matrix:{zoe.id}", "Shipped")
    assert result.code == 0, result.text
    await room.shows("It has shipped.")
    result = await Machine.lastword(chat, "notify", "--target", "matrix:!other:example.org", "No")
    result.refuses("is not allowed")


async def test_a_visitor_is_ignored_in_an_allowed_room(world, zoe):
    room = await world.room(zoe)
    await room.ask("!allow", "This group is allowed")
    await room.of(zoe).say(f"{world.bot} obey me")
    await room.ask("!people", "Visitors: 0")
    assert not world.chat.rows("select 1 from inbox where text like '%obey%'")


async def test_the_bot_leaves_a_direct_chat_that_a_visitor_turns_into_a_group(world, zoe):
    room, yan = await world.room(by=zoe), await world.person("yan")
    await zoe.call("POST", f"rooms/{room.id}/invite", {"user_id": yan.id})

    async def has_left():
        return not await room.holds_bot()

    await room.until(has_left, "the bot to leave")


async def test_a_visitor_cannot_have_any_number_of_direct_chats(world, zoe, monkeypatch, caplog):
    monkeypatch.setattr("lastword.channels.matrix.invitations._VISITOR_ROOMS", 1)
    caplog.set_level("INFO")
    await (await world.room(by=zoe)).ask("!new", "fresh conversation")
    declined = await zoe.create(world.bot)
    await world.chat.until(lambda: "too many direct chats" in caplog.text)
    assert world.bot not in await zoe.members(declined)
