"""The bot is on one Synapse, and the person on another."""

from contextlib import ExitStack

import pytest

from benchmarks.matrix_server import federated
from lastword.testing import final

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers(matrix_installed, tmp_path_factory):
    with ExitStack() as stack:
        for server in (both := federated(tmp_path_factory.mktemp("federation"))):
            server.start()
            stack.callback(server.kill)
        yield both


@pytest.fixture
def synapse(servers):
    return servers[0]


@pytest.fixture
async def bob(world, servers):
    """Provide Bob, on the other server. The bot has run once to make its keys, and is stopped."""
    bob = await world.person("bob", servers[1])
    world.allow(bob)
    world.chat.model.respond = lambda _: final("Read.")
    await world.connected()
    await world.chat.stop()
    return bob


def inbox_texts(world):
    return [row.text for row in world.chat.rows("SELECT text FROM inbox ORDER BY id")]


async def invite(world, room):
    await room.person.call("POST", f"rooms/{room.id}/invite", {"user_id": world.bot})


async def test_what_is_said_between_the_invitation_and_the_join_is_answered(world, bob):
    for encrypted, count, visibility in [(True, 2, "shared"), (False, 105, "invited")]:
        before = inbox_texts(world)
        room = world.seen_by(bob, await bob.create(encrypted=encrypted))
        state = f"rooms/{room.id}/state/m.room.history_visibility"
        await bob.call("PUT", state, {"history_visibility": visibility})
        await room.say("Not meant for the bot")
        await invite(world, room)
        for text in (texts := [f"Word{number}" for number in range(count)]):
            if encrypted:
                await room.say(text)
            else:  # much quicker, with no sync before each
                content = {"msgtype": "m.text", "body": text}
                await bob.call("PUT", f"rooms/{room.id}/send/m.room.message/{text}", content)
        await world.chat.start()
        assert (await room.shows("Read.")).encrypted == encrypted
        await room.say("After the join")
        await world.chat.until(lambda: inbox_texts(world)[-1] == "After the join")
        assert inbox_texts(world) == [*before, *texts, "After the join"]
        await world.chat.settle()
        await world.chat.stop()


async def test_history_before_the_join_is_fetched_later_if_it_fails_at_first(world, bob):
    room = world.seen_by(bob, await bob.create(world.bot, encrypted=False))
    await room.say("Before the join")
    world.proxy.answers["/messages.*dir=b"] = 200, {"chunk": []}  # as when Bob's server is down
    await world.chat.start()
    await room.until(room.holds_bot, "the bot to join")
    await room.ask("After the join", "Read.")
    await world.chat.restart(crash=True)
    world.proxy.answers.clear()
    await world.chat.until(lambda: len(inbox_texts(world)) == 2)
    assert inbox_texts(world) == ["After the join", "Before the join"]


async def test_a_room_that_hides_its_history_leaves_nothing_to_fetch(world, bob):
    room = world.seen_by(bob, await bob.create(encrypted=False))
    state = f"rooms/{room.id}/state/m.room.history_visibility"
    await bob.call("PUT", state, {"history_visibility": "joined"})
    await invite(world, room)
    await room.say("Only for those who have joined")
    await world.chat.start()
    await room.until(room.holds_bot, "the bot to join")
    await room.ask("After the join", "Read.")
    assert inbox_texts(world) == ["After the join"]
    assert not world.chat.rows("SELECT 1 FROM memos WHERE key LIKE '%backlog%'")
