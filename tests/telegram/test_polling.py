"""Receiving updates from Telegram, by polling or through a webhook."""

from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from lastword.channels.telegram.polling import POLL_GRACE_S, POLL_S, WEBHOOK_CHECK_S
from lastword.runtime.types.messages import Send
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import Gate, flood_wait, lost_response, refusal, server_error
from tests.polling import eventually

HOOK = "https://bot.example.com/telegram"


async def texts(rig):
    return [inbound.text for inbound in await rig.received()]


@asynccontextmanager
async def with_webhook(rig, **changes):
    async with rig.listening(webhook_url=HOOK, **changes) as channel:
        app = web.Application()
        app.add_routes(channel.routes())
        async with TestClient(TestServer(app)) as client:
            rig.telegram.updates.webhook_proxy = str(client.make_url("/telegram"))
            await eventually(lambda: rig.telegram.called("setWebhook"))
            await eventually(lambda: channel.problem() is None)
            yield channel, client


async def test_polling_does_not_wait_for_the_menu_to_be_registered(rig):
    gate = rig.telegram.hold(method="setMyCommands")
    rig.telegram.updates.allowed = ["poll"]  # left by another program
    async with rig.listening() as channel:
        await rig.telegram.until(lambda: rig.telegram.updates.polling)
        rig.ann.post("Hello")
        assert await texts(rig) == ["Hello"]
        assert (channel.problem(), channel.routes()) == (None, [])
        gate.open()
        assert list(await rig.telegram.until(lambda: rig.telegram.methods.commands)) == [
            "stop",
            "model",
        ]
    assert channel.problem()


async def test_nothing_is_acknowledged_until_it_is_stored(rig):
    rig.full_disk = True
    rig.ann.post("One")
    rig.ann.post("Two")
    async with rig.listening() as channel:
        await rig.telegram.until(lambda: len(rig.telegram.called("getUpdates")) > 3)
        assert len(rig.telegram.updates.pending) == 2
        assert "disk is full" in channel.problem()
        rig.full_disk = False
        assert await texts(rig) == ["One", "Two"]
        assert channel.problem() is None


async def test_update_ids_may_go_down_and_be_used_again(rig):
    async with rig.listening():
        for text, update_id in (("One", 5000), ("Two", 7), ("Three", 5000)):
            rig.telegram.updates.next_id = update_id
            rig.ann.post(text)
            await rig.received()
        assert await texts(rig) == ["One", "Two", "Three"]


async def test_an_offset_is_sent_only_once(rig):
    rig.ann.post("One")
    async with rig.listening():
        await rig.received()
        rig.telegram.updates.end_poll()
        await rig.telegram.until(lambda: len(rig.telegram.called("getUpdates")) == 3)
    offsets = [call.params.get("offset") for call in rig.telegram.called("getUpdates")]
    assert offsets == [None, 1001, None]


async def test_a_repeated_update_is_a_duplicate_only_for_the_same_bot(rig):
    rig.ann.post("One")
    [update] = rig.telegram.updates.pending
    await rig.poll()
    rig.telegram.updates.push(update)
    assert len(await rig.poll()) == 1
    rig.telegram.token = "8:another-token"
    rig.telegram.updates.push(update)
    assert len(await rig.poll()) == 2


async def test_an_unparsable_update_does_not_block_later_ones(rig):
    rig.ann.post("One")
    rig.telegram.updates.push({"message": {"text": "From nobody"}})
    rig.telegram.updates.push({"callback_query": 7})
    rig.ann.post("Two", video={"file_id": "lacks the rest"})
    ann = rig.telegram.person(group=rig.group)
    await rig.send(Send("Hi"), ann)
    ann.post("Three", reply_to=ann.messages[0], poll={"id": "1"})
    async with rig.listening():
        one, two, three = await texts(rig)
    assert one == "One"
    assert two == "Two\n[Part of this message is of a kind that cannot be read.]"
    assert three.startswith("Three")


async def test_a_poll_that_hangs_is_dropped(rig):
    held = rig.telegram.hold(method="getUpdates")
    rig.ann.post("One")
    async with rig.listening():
        await held.reached()
        rig.clock.elapse(POLL_S + POLL_GRACE_S)
        assert await texts(rig) == ["One"]


async def test_a_stuck_receiver_is_reported_as_a_problem(rig):
    stuck = Gate()
    rig.accept = lambda _: stuck.pass_through()
    rig.ann.post("One")
    async with rig.listening() as channel:
        await stuck.reached()
        assert channel.problem() is None
        rig.clock.elapse(2 * (POLL_S + POLL_GRACE_S))
        assert "No exchange with Telegram has finished" in channel.problem()


async def test_failed_polls_back_off(rig):
    faults = (server_error(), lost_response(), server_error(), flood_wait(77))
    rig.telegram.fail(*faults, method="getUpdates")
    rig.ann.post("One")
    assert len(await rig.poll()) == 1
    assert rig.clock.slept == [1, 2, 4, 77]


async def test_a_second_poller_is_reported_as_a_problem(rig):
    rig.clock.pause()
    async with rig.listening() as channel:
        await rig.telegram.until(lambda: rig.telegram.updates.polling)
        await rig.channel.client.get_updates()
        assert "Another program is reading" in await eventually(channel.problem)
        rig.clock.resume()
        rig.ann.post("One")
        assert await texts(rig) == ["One"]


async def test_polling_can_start_during_an_outage(rig):
    rig.ann.post("One")
    async with rig.listening() as channel:
        async with rig.telegram.outage():
            await eventually(lambda: "Connection refused" in (channel.problem() or ""))
        assert await texts(rig) == ["One"]


@pytest.mark.parametrize("method", ["getMe", "getUpdates"])
async def test_a_rejected_token_stops_the_channel(rig, method):
    rig.telegram.fail(refusal("Unauthorized", 401), method=method)
    with pytest.raises(LastwordError, match="rejected the bot token"):
        async with rig.listening():
            await rig.running


async def test_switching_between_polling_and_a_webhook_drops_nothing(rig):
    rig.ann.post("One")
    await rig.poll()
    rig.ann.post("Two")
    async with with_webhook(rig):
        await rig.received()
    assert rig.telegram.updates.webhook_statuses[-1] == 200
    rig.ann.post("Three")
    async with rig.listening():
        assert await texts(rig) == ["One", "Two", "Three"]
    assert rig.telegram.updates.webhook_url == ""


async def test_the_webhook_answers_200_only_after_the_commit(rig):
    rig.full_disk = True
    async with with_webhook(rig) as (channel, _):
        rig.ann.post("One")
        await eventually(lambda: 503 in rig.telegram.updates.webhook_statuses)
        rig.clock.elapse(WEBHOOK_CHECK_S)
        assert "webhook: 503" in await eventually(channel.problem)
        assert 200 not in rig.telegram.updates.webhook_statuses
        rig.full_disk = False
        rig.telegram.updates.push({"message": "unparsable"}, 1001)
        assert await texts(rig) == ["One"]
        rig.clock.elapse(WEBHOOK_CHECK_S)
        await eventually(lambda: channel.problem() is None)


async def test_a_webhook_that_was_removed_is_set_again(rig):
    async with with_webhook(rig):
        await rig.channel.client.delete_webhook()
        rig.clock.elapse(WEBHOOK_CHECK_S)
        rig.ann.post("One")
        assert await texts(rig) == ["One"]


async def test_the_webhook_rejects_a_wrong_secret_or_a_malformed_body(rig):
    message = rig.ann.room.add(rig.ann.user, 1)
    message.text = "Hello"
    update = {"update_id": 1, "message": message.to_json()}
    async with with_webhook(rig) as (_, client):
        right = await eventually(lambda: rig.telegram.updates.webhook_secret)
        assert len(right) == 64

        async def post(given, **body):
            headers = {"X-Telegram-Bot-Api-Secret-Token": given} if given else {}
            return (await client.post("/telegram", headers=headers, **body)).status

        assert [await post(given, json=update) for given in ("", "wrong", "é")] == [403] * 3
        assert [await post(right, data=body) for body in (b"\xff{", b"[]")] == [400] * 2
        assert rig.inbox == {}
        assert await post(right, json=update) == 200
        assert len(rig.inbox) == 1


async def test_a_refused_webhook_url_stops_the_channel_with_advice(rig):
    with pytest.raises(LastwordError, match="public HTTPS address"):
        async with rig.listening(webhook_url="http://bot.example.com/telegram"):
            await rig.running
