"""Checks that each Telegram message is accepted exactly once, by polling or by webhook."""

import socket

import aiohttp
import pytest

from lastword.runtime.utils import limits
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import Gate, final, flood_wait, lost_response, refusal, server_error


def use_webhook(chat):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/telegram"
    chat.configure(telegram={"webhook_url": url}, http={"port": port})
    return url


def inbox_texts(chat):
    return [row.text for row in chat.rows("SELECT text FROM inbox ORDER BY id")]


async def test_a_backlog_is_one_turn_and_unconfirmed_updates_are_not_answered_twice(chat):
    for text in ("One", "Two", "Three"):
        last = chat.telegram.person().post(text)
    chat.fail(None, method="getUpdates")
    confirmation = chat.telegram.hold(method="getUpdates")
    chat.model.will(final("All three."))
    turn = await chat.turn_of(last)
    await confirmation.reached()
    assert len(chat.telegram.updates.pending) == len(turn.inputs) == 3
    await chat.restart(crash=True)
    await chat.settle()
    assert (chat.texts, inbox_texts(chat)) == (["All three."], ["One", "Two", "Three"])


async def test_odd_updates_and_failed_polls_lose_nothing_and_repeat_nothing(chat):
    updates = chat.telegram.updates
    chat.model.respond = lambda _: final("Heard.")
    chat.post("One")
    [first] = updates.pending
    await chat.settle()

    updates.push(first)
    updates.push({"message": {"text": "no chat, no date"}})
    await chat.send("Two")
    await chat.settle()

    updates.next_id = 5
    conflict = refusal("Conflict: terminated by other getUpdates request", 409)
    chat.fail(lost_response(), conflict, server_error(), flood_wait(5), method="getUpdates")
    await chat.send("Three")
    assert (chat.texts, inbox_texts(chat)) == (["Heard."] * 3, ["One", "Two", "Three"])


async def test_a_revoked_token_stops_the_bot_and_the_new_one_delivers_the_answer(chat):
    work = Gate()
    chat.model.will(work, final("The answer."))
    asked = chat.post("Hello")
    await work.reached()
    await chat.until(lambda: chat.telegram.updates.polling)
    chat.telegram.token += "-new"
    work.open()
    await chat.until(lambda: chat.turns[0].attempts)
    chat.telegram.updates.end_poll()
    with pytest.raises(LastwordError, match="rejected the bot token"):
        await chat.until(lambda: None)
    chat.configure(telegram={"token": chat.telegram.token})
    await chat.turn_of(asked)
    assert (chat.texts, chat.model.count) == (["The answer."], 1)


async def test_update_ids_of_a_different_bot_are_not_mistaken_for_duplicates(chat):
    telegram = chat.telegram
    chat.model.will(final("From the old bot."), final("From the new bot."))
    first_id = telegram.updates.next_id
    chat.post("Hello")
    await chat.settle()
    await chat.stop()
    telegram.token, telegram.updates.next_id = "7000000002:another-bot-s-token", first_id
    chat.owner.room.messages.clear()
    chat.owner.room.last_id = 0
    chat.configure(telegram={"token": telegram.token})
    chat.post("Hello")
    await chat.settle()
    assert chat.texts == ["From the new bot."]


@pytest.mark.slow
async def test_switching_between_polling_and_a_webhook_drops_nothing(chat):
    updates = chat.telegram.updates
    chat.model.respond = lambda _: final("Heard.")
    await chat.send("Polled")
    await chat.stop()
    chat.post("Before the webhook")
    url = use_webhook(chat)
    await chat.settle()

    chat.post("Posted")
    [update] = updates.pending
    await chat.settle()
    updates.push(update)
    await chat.settle()
    assert updates.webhook_statuses == [200] * 3
    secret = {"X-Telegram-Bot-Api-Secret-Token": updates.webhook_secret}
    async with aiohttp.ClientSession() as http:
        assert (await http.post(url, json=update)).status == 403
        huge = b" " * (limits.BODY_BYTES + 1)
        assert (await http.post(url, data=aiohttp.BytesPayload(huge), headers=secret)).status == 413

    await chat.stop()
    chat.post("Before polling")
    await chat.until(lambda: None in updates.webhook_statuses)
    chat.configure(telegram={"webhook_url": None}, http=None)
    await chat.settle()
    assert inbox_texts(chat) == ["Polled", "Before the webhook", "Posted", "Before polling"]
    assert (chat.texts, updates.webhook_url) == (["Heard."] * 4, "")
