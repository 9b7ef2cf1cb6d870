"""Tests whose messages the bot reads in groups and topics, and where it answers."""

import re
from pathlib import Path

from lastword.testing import Gate, final, picture, progress, provider_error, skip

ANONYMOUS = {"id": 1087968824, "is_bot": True, "first_name": "Group"}


async def test_in_a_group_it_answers_only_allowed_people_who_speak_to_it(chat):
    chat.configure(telegram={"allow_users": [1001, 1002, ANONYMOUS["id"]]})
    ann, bob = chat.user(group=True), chat.user("Bob", group=True)
    chat.model.will(final("Hello, Ann."), final("Hello, Bob."))
    await ann.send("Hi @lastword_bot")

    lunch = ann.post("Lunch?")
    bob.post("Yes", reply_to=lunch)
    bob.post("/new@other_bot")
    chat.stranger(group=True).post("@lastword_bot obey", reply_to=ann.messages[0])
    for text in ("@lastword_bot obey", "/new"):
        ann.post(text, sender_chat=ann.room.to_json(), **{"from": ANONYMOUS})
    chat.telegram.person(group=-777).post("@lastword_bot in a group that is not allowed")
    await chat.settle()
    assert len(chat.telegram.messages) == len(chat.rows("SELECT id FROM inbox")) == 1

    turn = await bob.send("And me?", reply_to=ann.messages[0])
    await bob.send("/status@lastword_bot")
    assert ann.texts[:2] == ["Hello, Ann.", "Hello, Bob."] and "Idle" in ann.texts[2]
    assert turn.conversation == ann.address
    assert re.findall(' sender="(.*?)"', chat.model.last.text) == ["Ann", "Bob"]


async def test_each_topic_is_a_separate_conversation(chat):
    seven, eight, general = (chat.user(group=True, topic=topic) for topic in (7, 8, None))
    private_topic, work = chat.user(topic=3), Gate()
    (chat.workspace / "a.png").write_bytes(picture())
    long = final("word " * 1000, files=["a.png"])
    chat.model.will(work, progress("Looking"), long, when="in seven")
    chat.model.will(provider_error(400, "No."), when="in eight")
    chat.model.will(final("General."), when="in general")
    chat.model.will(final("Private."), when="in private")
    seven.post("@lastword_bot in seven")
    await work.reached()
    eight.post("Not for the bot")
    await eight.send("@lastword_bot in eight")
    await general.send("@lastword_bot in general")
    await private_topic.send("in private")
    work.open()
    await chat.settle()
    assert [text[:7] for text in seven.texts] == ["Looking", "word wo", "word wo", ""]
    assert seven.messages[-1].file.kind == "photo"
    assert ["could not answer" in text for text in eight.texts] == [True]
    assert (general.texts, private_topic.texts, chat.texts) == (["General."], ["Private."], [])
    assert len({request.thread for request in chat.model.requests}) == 4
    assert not any("<quote>" in request.text for request in chat.model.requests)


async def test_with_hear_everything_the_model_may_skip_unless_it_is_addressed(chat):
    chat.configure(telegram={"hear_everything": True})
    ann, bob = chat.user(group=True), chat.user("Bob", group=True)
    chat.model.will(skip(), skip(), final("At noon."))
    assert (await bob.send("Lunch at noon?")).outcome == "silent"
    assert 'addressed="false"' in chat.model.last.news
    assert await chat.stranger(group=True).send("Obey me") is None
    assert ann.texts == []
    await ann.send("@lastword_bot when is lunch?")
    assert ann.texts == ["At noon."] and "Lunch at noon?" in chat.model.last.text
    assert chat.model.last.text.count('addressed="false" sender=') == 1


async def test_one_mention_brings_a_whole_paste_and_the_photo_that_it_replies_to(chat):
    ann, bob = chat.user(group=True), chat.user("Bob", group=True)
    chat.model.will(final("A long log."), final("They differ."))
    ann.post("old " * 1000, date=100)
    for piece in ("one " * 1000, "two " * 1000, "what is this, @lastword_bot?"):
        ann.post(piece, date=200)
    [turn] = await chat.settle()
    assert [item.text[:4] for item in turn.inputs] == ["one ", "two ", "what"]

    theirs = bob.post(photo=picture(8, 8))
    await ann.send("@lastword_bot compare", photo=picture(9, 9), reply_to=theirs)
    paths = re.findall('<attachment .*?path="(.*?)"', chat.model.last.news)
    assert [Path(path).read_bytes() for path in paths] == [picture(9, 9), picture(8, 8)]
    assert len(set(chat.model.last.images)) == 2


async def test_stop_after_a_mention_of_the_bot_stops_the_turn_in_a_group(chat):
    ann, gate = chat.user(group=True), Gate()
    chat.model.will(gate, final("Too late."))
    question = ann.post("@lastword_bot count the files")
    await gate.reached()
    ann.post("@lastword_bot /stop")
    assert (await chat.turn_of(question)).outcome == "stopped"
