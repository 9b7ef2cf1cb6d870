"""Tests the fake Bot API server, using the real python-telegram-bot as its client."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from telegram import Bot, InlineKeyboardButton, InlineKeyboardMarkup, InputMediaPhoto, MessageEntity
from telegram.error import (
    BadRequest,
    ChatMigrated,
    Conflict,
    Forbidden,
    InvalidToken,
    NetworkError,
    RetryAfter,
)
from telegram.request import HTTPXRequest

from lastword.testing import (
    FakeTelegram,
    flood_wait,
    lost_request,
    lost_response,
    picture,
    refusal,
    server_error,
)
from lastword.testing.clock import SkippingClock

FORUM = -1001234567890


@pytest.fixture
async def telegram():
    async with FakeTelegram(SkippingClock()) as fake:
        yield fake


@pytest.fixture
def ann(telegram):
    return telegram.person()


@pytest.fixture
async def bot(telegram, ann):
    # Loading the system's certificates would take longer than the test.
    request = HTTPXRequest(read_timeout=30, httpx_kwargs={"verify": False, "trust_env": False})
    urls = {"base_url": f"{telegram.url}/bot", "base_file_url": f"{telegram.url}/file/bot"}
    async with Bot(telegram.token, request=request, get_updates_request=request, **urls) as bot:
        yield bot


def link(url, offset=0):
    return MessageEntity("text_link", offset, 1, url=url)


def keyboard(data):
    return InlineKeyboardMarkup([[InlineKeyboardButton("Yes", callback_data=data)]])


async def test_messages_pass_in_both_directions(telegram, ann, bot):
    poll = asyncio.create_task(bot.get_updates(timeout=30))
    await telegram.until(lambda: telegram.updates.polling)
    ann.post("😀 /help@lastword_bot")
    [update] = await poll
    assert list(update.message.parse_entities().values()) == ["/help@lastword_bot"]

    arrival = asyncio.create_task(ann.receives("12"))
    await bot.send_message(ann.id, "123", disable_notification=True, reply_to_message_id=1)
    message = await arrival
    assert (message.text, message.silent, message.reply_to) == ("123", True, 1)


@pytest.mark.parametrize(
    ("text", "options", "error"),
    [
        (" \n", {}, "must be non-empty"),
        ("😀" * 2049, {}, "Message is too long"),
        ("x" * 32769, {}, "Text is too long"),
        ("😀", {"entities": [MessageEntity("bold", 1, 1)]}, "begins in a middle of a utf-16"),
        ("😀", {"entities": [MessageEntity("bold", 0, 1)]}, "ends in a middle of a utf-16"),
        ("x", {"entities": [MessageEntity("bold", 0, 2)]}, "after the end"),
        *[
            ("x", {"entities": [link(url)]}, "is invalid")
            for url in ("/a/b.py", "src/a.py", "file:///a.py", "http://localhost")
        ],
        ("x" * 9, {"entities": [link("https://a.example/" + "x" * 2000)] * 5}, "Entities_too_long"),
        ("x", {"reply_markup": keyboard("é" * 33)}, "Button_data_invalid"),
        ("x", {"reply_to_message_id": 99}, "to be replied not found"),
        ("x", {"message_thread_id": 5}, "thread not found"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
async def test_an_invalid_message_gets_telegrams_own_error(ann, bot, text, options, error):
    with pytest.raises(BadRequest, match=error):
        await bot.send_message(ann.id, text, **options)
    assert ann.texts == []


async def test_entities_past_the_hundredth_vanish(ann, bot):
    links = [link("https://a.example", n) for n in range(101)]
    assert len((await bot.send_message(ann.id, "x" * 4096, entities=links)).entities) == 100


async def test_files_pass_in_both_directions_within_telegrams_limits(ann, bot):
    ann.post(file=("../a.txt", b"hello"))
    ann.post(file=("big.bin", bytes((20 << 20) + 1)))
    small, big = (update.message.document for update in await bot.get_updates())
    assert await (await small.get_file()).download_as_bytearray() == b"hello"
    with pytest.raises(BadRequest, match="too big"):
        await big.get_file()

    await bot.send_document(ann.id, b"data", filename="a.txt", caption="Here")
    await bot.send_media_group(ann.id, [InputMediaPhoto(picture()), InputMediaPhoto(picture())])
    assert [m.file.kind for m in ann.messages] == ["document", "photo", "photo"]
    assert (ann.messages[0].file.name, ann.messages[0].file.data) == ("a.txt", b"data")
    for data, error in ((b"text", "Image_process"), (picture(210, 10), "invalid_dimensions")):
        with pytest.raises(BadRequest, match=error):
            await bot.send_photo(ann.id, data)
    with pytest.raises(BadRequest, match="caption is too long"):
        await bot.send_photo(ann.id, picture(), caption="x" * 1025)


async def test_edits_reactions_presses_and_deletes_follow_telegrams_rules(telegram, ann, bot):
    sent = await bot.send_message(ann.id, "Sure?", reply_markup=keyboard("yes"))
    press = ann.tap("Yes")
    [update] = await bot.get_updates()
    await update.callback_query.answer("Noted")
    assert (update.callback_query.data, press.toast) == ("yes", "Noted")
    with pytest.raises(BadRequest, match="too old"):
        await update.callback_query.answer()

    await sent.edit_text("Done")
    with pytest.raises(BadRequest, match="not modified"):
        await sent.edit_text("Done")
    await sent.set_reaction("👍")
    with pytest.raises(BadRequest, match="Reaction_invalid"):
        await sent.set_reaction("✅")
    [shown] = ann.messages
    assert (shown.earlier, shown.buttons, shown.reaction) == (["Sure?"], {}, "👍")

    await (await bot.send_message(ann.id, "Oops")).delete()
    telegram.clock.advance(49 * 3600)
    with pytest.raises(BadRequest, match="can't be deleted"):
        await sent.delete()
    assert ann.texts == ["Done"]


async def test_an_offset_confirms_earlier_updates_and_old_ones_expire(telegram, ann, bot):
    async def texts(offset):
        return [update.message.text for update in await bot.get_updates(offset)]

    for text in "abc":
        ann.post(text)
    assert await texts(1001) == ["b", "c"]
    assert await texts(-1) == ["c"]
    assert await texts(1003) == []
    telegram.updates.next_id = 7
    ann.post("lower")
    assert await texts(1003) == ["lower"]
    telegram.clock.advance(25 * 3600)
    assert await texts(0) == []


async def test_allowed_updates_persist(ann, bot):
    await bot.get_updates(allowed_updates=["callback_query"])
    ann.post("unheard")
    assert await bot.get_updates() == ()


async def test_the_older_poll_gets_the_409(telegram, bot):
    older = asyncio.create_task(bot.get_updates(timeout=30))
    await telegram.until(lambda: telegram.updates.polling)
    await bot.get_updates()
    with pytest.raises(Conflict, match="other getUpdates"):
        await older


async def test_a_webhook_is_retried_in_order_with_its_secret(telegram, ann, bot):
    seen = []

    async def hook(request):
        secret = request.headers["X-Telegram-Bot-Api-Secret-Token"]
        seen.append(((await request.json())["message"]["text"], secret))
        return web.Response(status=500 if len(seen) < 3 else 200)

    app = web.Application()
    app.router.add_post("/", hook)
    async with TestServer(app) as server:
        ann.post("a")
        ann.post("b")
        await bot.set_webhook(str(server.make_url("/")), secret_token="s3")
        await telegram.until(lambda: not telegram.updates.pending)
    assert seen == [("a", "s3")] * 3 + [("b", "s3")]
    assert "500" in (await bot.get_webhook_info()).last_error_message
    with pytest.raises(Conflict, match="webhook is active"):
        await bot.get_updates()
    await bot.delete_webhook()
    assert await bot.get_updates() == ()


async def test_topics_and_reply_threads_are_told_apart(telegram, bot):
    general, topic = telegram.person(group=FORUM), telegram.person(group=FORUM, topic=7)
    topic.post("in a topic")
    general.post("a reply", reply_to=general.post("in General"))
    in_topic, _, reply = (update.message for update in await bot.get_updates())
    assert in_topic.is_topic_message and in_topic.reply_to_message.forum_topic_created
    assert reply.message_thread_id and not reply.is_topic_message

    await bot.send_message(FORUM, "hi", message_thread_id=7)
    assert (topic.texts, general.texts) == (["hi"], [])
    telegram.delete_topic(FORUM, 7)
    for thread in (1, 7):
        with pytest.raises(BadRequest, match="thread not found"):
            await bot.send_message(FORUM, "hi", message_thread_id=thread)


async def test_privacy_mode_hides_mentions(telegram, bot):
    telegram.privacy_mode = True
    member = telegram.person(group=FORUM)
    member.post("@lastword_bot hi")
    member.post("/help@lastword_bot")
    assert [update.message.text for update in await bot.get_updates()] == ["/help@lastword_bot"]
    assert not (await bot.get_me()).can_read_all_group_messages


async def test_a_send_to_an_unreachable_chat_gets_the_matching_error(telegram, ann, bot):
    telegram.person(group=-5)
    new = telegram.upgrade(-5)
    with pytest.raises(ChatMigrated) as moved:
        await bot.send_message(-5, "x")
    assert moved.value.new_chat_id == new
    ann.block()
    with pytest.raises(Forbidden, match="blocked"):
        await bot.send_message(ann.id, "x")
    with pytest.raises(BadRequest, match="Chat not found"):
        await bot.send_message(42, "x")
    assert (await bot.get_updates())[-1].my_chat_member.new_chat_member.status == "kicked"
    telegram.token = "1:other"
    with pytest.raises(InvalidToken):
        await bot.get_me()


@pytest.mark.parametrize(
    ("fault", "error", "shown"),
    [
        (server_error(), NetworkError, []),
        (server_error(500, arrives=True), NetworkError, ["a"]),
        (lost_request(), NetworkError, []),
        (lost_response(), NetworkError, ["a"]),
        (refusal(), BadRequest, []),
    ],
)
async def test_a_fault_affects_only_one_call(telegram, ann, bot, fault, error, shown):
    telegram.fail(fault)
    await bot.send_chat_action(ann.id, "typing")
    with pytest.raises(error):
        await bot.send_message(ann.id, "a")
    await bot.send_message(ann.id, "b")
    assert ann.texts == [*shown, "b"]


@pytest.mark.filterwarnings("ignore:.*retry_after")
async def test_a_flood_wait_holds_one_chat_until_it_is_over(telegram, ann, bot):
    bob = telegram.person(1002, "Bob")
    telegram.fail(flood_wait(900))
    with pytest.raises(RetryAfter, match="900"):
        await bot.send_message(ann.id, "a")
    with pytest.raises(RetryAfter):
        await bot.send_chat_action(ann.id, "typing")
    await bot.send_message(bob.id, "b")
    await telegram.clock.sleep(900)
    await bot.send_message(ann.id, "a")
    assert (ann.texts, bob.texts) == (["a"], ["b"])


@pytest.mark.filterwarnings("ignore:.*retry_after")
async def test_a_group_is_limited_to_twenty_messages_a_minute(telegram, bot):
    telegram.rate_limits = True
    member = telegram.person(group=FORUM)
    with pytest.raises(RetryAfter):
        for _ in range(21):
            await bot.send_message(FORUM, "x")
    assert len(member.texts) == 20


async def test_random_faults_follow_their_seed(telegram, ann, bot):
    async def statuses(seed):
        telegram.heal()
        telegram.fail_randomly({server_error(): 0.5}, seed=seed)
        for _ in range(12):
            await asyncio.gather(bot.send_message(ann.id, "x"), return_exceptions=True)
        return [call.status for call in telegram.calls[-12:]]

    first = await statuses(1)
    assert set(first) == {200, 502}
    assert first == await statuses(1) != await statuses(2)


@pytest.mark.parametrize("arrives", [False, True])
async def test_a_held_call_waits_until_its_gate_opens(telegram, ann, bot, arrives):
    gate = telegram.hold(text="a", arrives=arrives)
    send = asyncio.create_task(bot.send_message(ann.id, "a"))
    await gate.reached()
    assert (ann.texts, send.done()) == (["a"] * arrives, False)
    gate.open()
    await send
    assert ann.texts == ["a"]


async def test_an_outage_refuses_connections(telegram, ann, bot):
    async with telegram.outage():
        ann.post("meanwhile")
        with pytest.raises(NetworkError, match="ConnectError"):
            await bot.send_message(ann.id, "a")
    assert len(await bot.get_updates()) == 1
