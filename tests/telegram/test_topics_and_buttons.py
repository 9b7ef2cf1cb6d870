"""Telegram's own features: names for new topics, coloured buttons and the copy button."""

import pytest
from telegram import CopyTextButton, InlineKeyboardButton, InlineKeyboardMarkup
from telegram.error import BadRequest

from lastword.runtime.events.event import posted
from lastword.runtime.types.messages import Address, Send
from lastword.runtime.utils import secrets
from lastword.testing import Gate, final, server_error, shell


@pytest.fixture
async def ann(chat):
    """The owner in her private chat, with a bot that answers everything."""
    chat.use_fake_agent()
    chat.model.respond = lambda request: final("Done.")
    await chat.start()
    return chat.telegram.person()


async def say(chat, person, text="", **more):
    await chat.turn_of(person.post(text, **more))


async def is_named(chat, person):
    names = person.room.topic_names
    return await chat.until(lambda: names[person.topic] != "New Chat" and names[person.topic])


async def test_a_new_topic_is_named_once_after_its_first_message(chat, ann):
    secrets.hide("made-up-secret")
    topic = ann.new_topic()
    topic.post("/status")
    await topic.receives("Idle")
    await chat.restart(crash=True)
    await say(chat, topic, "Use made-up-secret\nin " + "😀" * 200)
    name = await is_named(chat, topic)
    assert name.startswith("Use [secret] in 😀") and name.endswith("😀…")
    await say(chat, topic, "And another thing")
    assert len(chat.telegram.called("editForumTopic")) == 1


async def test_a_topic_is_named_after_a_message_that_joins_a_turn(chat, ann):
    topic = ann.new_topic()
    chat.model.will(gate := Gate())
    await chat.app.accept([posted("ci", Address.parse(topic.address), "The build failed", None)])
    await gate.reached()
    topic.post("Why is that?")
    assert await is_named(chat, topic) == "Why is that?"
    gate.open()
    await chat.settle()


async def test_a_topic_that_the_person_named_keeps_its_name(chat, ann):
    named, renamed = ann.new_topic("Taxes"), ann.new_topic()
    renamed.rename_topic("Garden")
    for topic in (named, renamed):
        await say(chat, topic, "Hello")
    assert [*ann.room.topic_names.values()] == ["Taxes", "Garden"]
    assert not chat.telegram.called("editForumTopic")


async def test_a_topic_is_named_at_the_next_turn_if_telegram_failed(chat, ann):
    chat.telegram.fail(server_error(502), method="editForumTopic")
    await say(chat, topic := ann.new_topic(), "First")
    await say(chat, topic, "Second")
    assert await is_named(chat, topic) == "Second"


async def test_allow_is_green_and_deny_is_red(chat):
    chat.use_fake_agent()
    chat.model.will(shell("git push", ask="To publish"), final("Pushed."))
    chat.post("Push")
    card = await chat.receives("git push")
    styles = {key["text"]: key.get("style") for row in card.keyboard for key in row}
    assert styles == {"Allow": "success", "Allow for this conversation": None, "Deny": "danger"}
    await chat.press("Allow")
    await chat.receives("Pushed.")


@pytest.mark.parametrize(("text", "fits"), [("x" * 256, True), ("x" * 255 + "😀", False)])
async def test_a_copy_button_holds_the_whole_text_or_is_left_out(rig, text, fits):
    await rig.send(Send(text, copy_text=text))
    (message,) = rig.ann.messages
    assert message.keyboard == ([[{"text": "Copy", "copy_text": {"text": text}}]] if fits else [])


@pytest.mark.parametrize(
    "fields",
    [
        {"copy_text": CopyTextButton("x" * 257)},
        {"copy_text": CopyTextButton("x"), "callback_data": "x"},
        {"callback_data": "x", "style": "green"},
    ],
)
async def test_the_fake_refuses_a_bad_button(rig, fields):
    keyboard = InlineKeyboardMarkup([[InlineKeyboardButton("Go", **fields)]])
    with pytest.raises(BadRequest, match=r"(?i)button"):
        await rig.channel.client.send_message(rig.ann.id, "Hi", reply_markup=keyboard)
