"""No event and no room holds up the others, whatever the server answers for it."""

from urllib.parse import quote

import pytest

from benchmarks.matrix_server import SERVER_ERROR
from lastword.runtime.utils import secrets
from lastword.testing import final, shell

pytestmark = pytest.mark.slow

BROKEN = 500, {"errcode": "M_UNKNOWN", "error": "Internal server error"}


def inbox_texts(world):
    return [row.text for row in world.chat.rows("SELECT text FROM inbox ORDER BY id")]


async def test_a_reply_is_processed_without_a_quote_that_cannot_be_fetched(world, direct):
    chat = world.chat
    chat.model.respond = lambda _: final("Read.")
    answer = await direct.ask("Hello", "Read.")
    world.proxy.fail("GET .*/event/", SERVER_ERROR)
    await direct.ask("A passing fault", "Read.", reply_to=answer.id)
    assert "Read." in chat.model.last.news

    world.proxy.answers["GET .*/event/"] = BROKEN
    await direct.say("A lasting fault", reply_to=answer.id)
    await direct.say("Behind it")
    await chat.until(lambda: len(inbox_texts(world)) == 4)
    assert inbox_texts(world)[2:] == ["A lasting fault", "Behind it"]
    assert len(await direct.texts()) > 2


async def test_a_number_that_replies_to_an_unreadable_message_approves_nothing(world, direct):
    chat = world.chat
    old = await direct.ask("!status", "")
    chat.model.will(shell("make clean", ask="To tidy"))
    await direct.ask("Clean", "1. Allow")
    world.proxy.answers[f"/event/{quote(old.id)}"] = BROKEN
    await direct.say("1", reply_to=old.id)
    await chat.until(lambda: len(inbox_texts(world)) == 3)
    assert chat.rows("SELECT kind FROM inbox ORDER BY id")[-1].kind == "message"


async def test_a_room_whose_state_cannot_be_read_waits_alone_and_loses_nothing(world):
    chat = world.chat
    await chat.start()
    healthy, broken = await world.room(), await world.room(encrypted=False)
    chat.model.respond = lambda _: final("Read.")
    await chat.stop()
    world.proxy.answers[f"{quote(broken.id)}/state"] = BROKEN
    secrets.hide("made-up-backlog-secret")
    await broken.say("One made-up-backlog-secret")
    await chat.start()
    await healthy.ask("Elsewhere", "Read.")
    await broken.say("Two")
    await healthy.ask("Elsewhere again", "Read.")
    await chat.flush()
    assert chat.rows("SELECT 1 FROM memos WHERE value LIKE '%One [secret]%'")
    await chat.restart(crash=True)
    world.proxy.answers.clear()
    await broken.shows("Read.")
    await chat.until(lambda: len(inbox_texts(world)) == 4)
    assert inbox_texts(world) == ["Elsewhere", "Elsewhere again", "One [secret]", "Two"]


async def test_an_unreadable_gap_blocks_nothing_and_is_filled_later(world):
    chat = world.chat
    await chat.start()
    room = await world.room(encrypted=False)
    await room.ask("!status", "")
    await chat.stop()
    for word in (words := [f"Word{number}" for number in range(52)]):  # a sync holds 50
        await room.say(word)
    chat.model.respond = lambda _: final("Read.")
    world.proxy.answers["/messages"] = BROKEN
    await chat.start()
    await room.shows("Read.")
    world.proxy.answers.clear()
    await chat.until(lambda: len(inbox_texts(world)) == 53)
    assert inbox_texts(world)[1:] == [*words[2:], *words[:2]]


async def test_a_room_whose_state_is_malformed_holds_up_no_other(world, direct):
    chat, broken = world.chat, await world.room()
    await chat.stop()
    world.proxy.answers[f"{quote(broken.id)}/state"] = 200, [{"type": "m.room.name"}]
    await world.ann.call("PUT", f"rooms/{broken.id}/state/m.room.name", {"name": "Odd"})
    await chat.start()
    for text in ("One", "Two"):
        chat.model.will(final(f"{text} is read."))
        await direct.ask(text, f"{text} is read.")


async def test_an_invitation_that_cannot_be_accepted_is_not_tried_at_every_sync(world, direct):
    chat = world.chat
    chat.clock.freeze()
    world.proxy.answers["/join/"] = BROKEN
    world.proxy.calls.clear()
    room = world.seen_by(world.ann, await world.ann.create(world.bot))
    await chat.until(lambda: world.proxy.called("/join/"))
    for _ in range(2):
        await direct.ask("!status", "")
    assert len(world.proxy.called("/join/")) == 1
    world.proxy.answers.clear()
    chat.clock.elapse(1)
    await direct.say("!status")
    await room.until(room.holds_bot, "the bot to join")


async def test_a_failure_to_renew_one_devices_keys_stops_no_answer(world, monkeypatch):
    from lastword.channels.matrix.client import ServerError
    from lastword.channels.matrix.e2ee import Encryption

    async def fail(self):
        raise ServerError("it answered HTTP 500")

    monkeypatch.setattr(Encryption, "repair_sessions", fail)
    await world.chat.start()
    world.chat.model.will(final("Read."))
    await (await world.room()).ask("Hello", "Read.")


async def test_a_late_key_for_a_malformed_event_blocks_nothing(world, direct, monkeypatch, caplog):
    from lastword.channels.matrix.e2ee import Encryption

    chat, plain = world.chat, await world.room(encrypted=False)
    outcomes, real = iter([None]), Encryption.decrypt  # first there is no key, and then it raises

    def decrypt(self, room, event):
        if room != direct.id:
            return real(self, room, event)
        for outcome in outcomes:
            return outcome
        raise TypeError("The plaintext is no event.")

    monkeypatch.setattr(Encryption, "decrypt", decrypt)
    chat.clock.pause()
    await direct.say("Nonsense")
    await chat.until(lambda: "plaintext is no event" in caplog.text)
    chat.model.will(final("Read."))
    await plain.ask("Hello", "Read.")
    assert not chat.rows("SELECT 1 FROM memos WHERE key LIKE 'matrix:locked:%'")
