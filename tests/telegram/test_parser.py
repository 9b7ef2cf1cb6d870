"""Turning Telegram's updates into input for the engine."""

import zlib

import pytest

from lastword.runtime.types.messages import Attachment, Button, Kind, Media, Send
from lastword.testing import picture
from tests.polling import eventually

FILE = {"file_id": "f", "file_unique_id": "u"}
SIZED = FILE | {"width": 9, "height": 9}
FORWARDED = {"type": "hidden_user", "date": 1, "sender_user_name": "Eve"}


def entity(kind, offset, length, **more):
    return {"type": kind, "offset": offset, "length": length, **more}


async def test_a_private_message_becomes_input_with_its_sender_and_chat(rig):
    rig.ann.post("Hello")
    [inbound] = await rig.poll()
    assert inbound.key == "telegram:7000000001:1000:1001:1"
    assert (str(inbound.conversation), inbound.kind) == ("telegram:1001", Kind.MESSAGE)
    assert (inbound.text, inbound.sender, inbound.message_id) == ("Hello", "Ann", "1")
    assert (inbound.addressed, inbound.gather_s, inbound.quote) == (True, 0, None)
    assert inbound.meta == {"chat_id": "1001", "sender_id": "1001"}


async def test_strangers_get_nothing_and_their_ids_are_logged(rig, caplog):
    rig.telegram.person(666).post("Hello")
    rig.telegram.person(667, group=rig.group).post("@lastword_bot hello")
    rig.telegram.person(group=-9).post("@lastword_bot hello")
    anonymous = rig.telegram.person(1087968824, group=rig.forum)
    anonymous.post("/stop", sender_chat=anonymous.room.to_json())
    anonymous.post("/stop")
    assert await rig.poll(hear_everything=True) == []
    assert rig.telegram.messages == []
    assert all(who in caplog.text for who in ("user 666", "user 667", "group -9", "anonymous"))


async def test_formatting_and_link_targets_reach_the_model(rig):
    entities = [
        entity("bold", 3, 8),
        entity("text_link", 7, 4, url="https://a.io"),
        entity("code", 12, 3),
        entity("pre", 16, 2, language="sh"),
        entity("blockquote", 19, 7),
    ]
    rig.ann.post("😀 see this a`b ls\none\ntwo\nend", entities=entities)
    [inbound] = await rig.poll()
    assert inbound.text == (
        "😀 **see [this](https://a.io)** `` a`b `` \n```sh\nls\n```\n> one\n> two\nend"
    )


async def test_a_rich_message_gives_the_text_of_every_block(rig):
    link = {"type": "url", "text": "docs", "url": "https://a.io"}
    blocks = [
        {"type": "paragraph", "text": ["Read ", {"type": "bold", "text": "the "}, link]},
        {"type": "not_invented_yet", "items": [{"blocks": [{"type": "pre", "text": "ls"}]}]},
    ]
    rig.ann.post(rich_message={"blocks": blocks})
    assert [inbound.text for inbound in await rig.poll()] == ["Read the docs (https://a.io)\nls"]


@pytest.mark.parametrize(
    ("piece", "shown"),
    [
        ({"type": "mention", "text": "@Bob_1", "username": "bob_1"}, "@Bob_1"),
        ({"type": "email_address", "text": "a@b.io", "email_address": "a@b.io"}, "a@b.io"),
        ({"type": "email_address", "text": "Bob", "email_address": "a@b.io"}, "Bob (a@b.io)"),
        ({"type": "phone_number", "text": "+1 555-01", "phone_number": "+155501"}, "+1 555-01"),
        ({"type": "bot_command", "text": "/help", "bot_command": "help"}, "/help"),
        ({"type": "hashtag", "text": "#bug", "hashtag": "bug"}, "#bug"),
        ({"type": "url", "text": "https://a.io", "url": "https://a.io"}, "https://a.io"),
        ({"type": "date_time", "text": "noon", "unix_time": 1, "date_time_format": "t"}, "noon"),
        ({"type": "anchor_link", "text": "above", "anchor_name": "top"}, "above"),
        ({"type": "reference", "text": "a note", "name": "note-1"}, "a note"),
        (
            {"type": "text_mention", "text": "Bob", "user": {"id": 7, "first_name": "Bob"}},
            "Bob (tg://user?id=7)",
        ),
    ],
)
async def test_a_rich_message_shows_a_target_only_if_it_differs_from_the_text(rig, piece, shown):
    rig.ann.post(rich_message={"blocks": [{"type": "paragraph", "text": ["See ", piece, "."]}]})
    assert [inbound.text for inbound in await rig.poll()] == [f"See {shown}."]


async def test_a_rich_table_keeps_its_columns_and_a_checklist_its_ticks(rig):
    def cell(text=None, **more):
        return {"align": "left", "valign": "top", **({"text": text} if text else {}), **more}

    def item(text, **more):
        return {"label": "•", "blocks": [{"type": "paragraph", "text": text}], **more}

    rows = [
        [cell(name, is_header=True) for name in ("Name", "Paid", "Owes")],
        [cell("Ann", rowspan=2), cell(), cell("5")],
        [cell("a|b"), cell("6\n7")],
        [cell("Total", colspan=2), cell(["1", {"type": "bold", "text": "8"}])],
    ]
    items = [item("Tent", has_checkbox=True, is_checked=True), item("Pegs", has_checkbox=True)]
    table = {"type": "table", "cells": rows, "caption": ["Our ", {"type": "bold", "text": "trip"}]}
    rig.ann.post(rich_message={"blocks": [table, {"type": "list", "items": items}]})
    [inbound] = await rig.poll()
    assert inbound.text.splitlines() == [
        "Our trip",
        "| Name | Paid | Owes |",
        "| --- | --- | --- |",
        "| Ann |  | 5 |",
        "|  | a\\|b | 6<br>7 |",
        "| Total |  | 18 |",
        "• [x] Tent",
        "• [ ] Pegs",
    ]


async def test_a_rich_message_gives_its_files_at_any_depth(rig):
    sizes = [SIZED, SIZED | {"file_id": "large", "width": 900}]
    collage = [
        {"type": "photo", "photo": sizes, "caption": {"text": "The roof"}},
        {"type": "video", "video": FILE | {"thumbnail": SIZED, "cover": sizes}},
    ]
    blocks = [
        {"type": "details", "blocks": [{"type": "collage", "blocks": collage}]},
        {"type": "voice_note", "voice_note": FILE},
        {"type": "map", "location": {"latitude": 1.5, "longitude": 2.5}},
    ]
    rig.ann.post(rich_message={"blocks": blocks})
    [inbound] = await rig.poll()
    assert inbound.text == "The roof\n[location: 1.5, 2.5]"
    assert [(file.media, file.ref, file.name) for file in inbound.attachments] == [
        (Media.IMAGE, "large", "photo.jpg"),
        (Media.FILE, "f", "video.mp4"),
        (Media.VOICE, "f", "voice.ogg"),
    ]


@pytest.mark.parametrize(
    ("fields", "text", "files"),
    [
        ({"photo": picture(), "text": "Look"}, "Look", [(Media.IMAGE, "photo.jpg")]),
        ({"file": ("shot.png", b"x")}, "", [(Media.IMAGE, "shot.png")]),
        ({"file": ("../a.pdf", b"x")}, "", [(Media.FILE, "../a.pdf")]),
        ({"voice": b"x"}, "", [(Media.VOICE, "voice.ogg")]),
        ({"video": SIZED | {"duration": 1}}, "", [(Media.FILE, "video.mp4")]),
        ({"video_note": FILE | {"length": 9, "duration": 1}}, "", [(Media.FILE, "video.mp4")]),
        ({"audio": FILE | {"duration": 1, "file_name": "a.mp3"}}, "", [(Media.FILE, "a.mp3")]),
        (
            {
                "sticker": SIZED
                | {"type": "regular", "emoji": "👍", "is_animated": False, "is_video": False}
            },
            "[sticker 👍]",
            [(Media.IMAGE, "sticker.webp")],
        ),
        ({"location": {"latitude": 1.5, "longitude": 2.5}}, "[location: 1.5, 2.5]", []),
        ({"contact": {"first_name": "Bo", "phone_number": "1"}}, "[contact: Bo, 1]", []),
        ({"hologram": {}}, "[Part of this message is of a kind that cannot be read.]", []),
    ],
)
async def test_each_kind_of_content_becomes_text_or_an_attachment(rig, fields, text, files):
    rig.ann.post(**fields)
    [inbound] = await rig.poll()
    assert inbound.text == text
    assert [(file.media, file.name) for file in inbound.attachments] == files


async def test_a_photo_comes_in_its_largest_size(rig):
    rig.ann.post().extra["photo"] = []
    large = SIZED | {"file_id": "large", "width": 900, "file_size": 5}
    rig.telegram.updates.pending[0]["message"]["photo"] = [SIZED, large, SIZED]
    [inbound] = await rig.poll()
    assert inbound.attachments == (Attachment(Media.IMAGE, "large", "photo.jpg", 5),)


async def test_service_messages_are_not_input(rig):
    rig.ann.post(pinned_message={"message_id": 9, "date": 0, "chat": rig.ann.room.to_json()})
    rig.telegram.person(group=rig.group).post(new_chat_title="New")
    rig.ann.block()
    assert await rig.poll(hear_everything=True) == []


async def test_replies_quotes_and_forwards_keep_their_context(rig):
    await rig.send(Send("It is in main.py, line 3."))
    rig.ann.post("Why?", reply_to=rig.ann.messages[0])
    rig.ann.post("This", reply_to=rig.ann.messages[0], quote={"text": "line 3", "position": 18})
    rig.ann.post("Pay me", forward_origin=FORWARDED)
    reply, quote, forward = await rig.poll()
    assert (reply.quote, reply.meta["reply_to"]) == ("It is in main.py, line 3.", "1")
    assert quote.quote == "line 3"
    assert forward.meta["forwarded_from"] == "Eve"


@pytest.mark.parametrize(
    ("text", "fields", "command"),
    [
        ("/stop", {}, "stop"),
        ("/Model@Lastword_Bot  gpt high", {}, "model gpt high"),
        ("/stop@other_bot", {}, None),
        ("/stop", {"forward_origin": FORWARDED}, None),
        ("/stop", {"entities": [entity("code", 0, 5)]}, None),
        ("/stop", {"photo": picture()}, None),
        ("/stop/here.py is broken", {}, None),
        ("/etc is full", {}, None),
    ],
)
async def test_only_a_typed_name_from_the_menu_is_a_command(rig, text, fields, command):
    rig.ann.post(text, **fields)
    [inbound] = await rig.poll()
    assert inbound.kind == (Kind.COMMAND if command else Kind.MESSAGE)
    assert inbound.text.strip("`") == (command or text)


async def test_an_edit_is_input_only_if_the_content_changed(rig):
    message = rig.ann.post("Fix a")
    place = rig.ann.post(location={"latitude": 1, "longitude": 1, "live_period": 60})
    await rig.poll()
    rig.ann.edit(message, "Fix a")  # after a restart
    rig.ann.edit(message, "Fix b")
    rig.ann.edit(message, "Fix b")
    place.extra["location"] = {"latitude": 2, "longitude": 2, "live_period": 60}
    rig.ann.edit(place, "")
    _, _, edit = await rig.poll()
    assert (edit.text, edit.message_id, edit.meta["edited"]) == ("Fix b", "1", "true")


async def test_an_edit_that_was_not_stored_is_still_new_the_next_time(rig):
    message = rig.ann.post("Fix a")
    async with rig.listening() as channel:
        await rig.received()
        rig.full_disk = True
        rig.ann.edit(message, "Fix b")
        await eventually(channel.problem)
        rig.full_disk = False
        assert [inbound.text for inbound in await rig.received()] == ["Fix a", "Fix b"]


async def test_only_albums_and_split_pastes_are_waited_for(rig):
    rig.ann.post(photo=picture(), media_group_id="1")
    rig.ann.post("x" * 4096)
    rig.ann.post("x" * 2000)
    rig.ann.post(photo=picture())
    assert [inbound.gather_s for inbound in await rig.poll()] == [1.3, 1.3, 0, 0]


@pytest.mark.parametrize("hear_everything", [False, True])
async def test_in_a_group_the_bot_is_addressed_by_mention_command_or_reply(rig, hear_everything):
    ann = rig.telegram.person(group=rig.forum)
    await rig.send(Send("Hi"), ann)
    other = rig.telegram.person(1002, "Bob", group=rig.forum).post("Lunch?")
    ann.post("Yes", reply_to=other)
    ann.post("@lastword_bot_two @not_lastword_bot /stop@other_bot")
    ann.post("😀 @LastWord_bot look")
    ann.post("/stop")
    ann.post("/deploy@lastword_bot")
    ann.post("Thanks", reply_to=ann.messages[0])
    ann.post("You", entities=[entity("text_mention", 0, 3, user=rig.telegram.me)])
    inbounds = await rig.poll(hear_everything=hear_everything)
    assert [inbound.addressed for inbound in inbounds] == [False] * 3 * hear_everything + [True] * 5
    assert {str(inbound.conversation) for inbound in inbounds} == {f"telegram:{rig.forum}"}


async def test_a_topic_is_a_conversation_and_its_creation_is_no_reply(rig):
    ann = rig.telegram.person(group=rig.forum, topic=7)
    ann.room.topics[7].sender = rig.telegram.me
    ann.post("Not for the bot")
    ann.post("@lastword_bot hello")
    rig.telegram.person(topic=3).post("Private")
    inbound, private = await rig.poll()
    assert (str(inbound.conversation), inbound.meta["topic_id"]) == (ann.address, "7")
    assert inbound.quote is None
    assert str(private.conversation) == "telegram:1001/3"


async def test_one_mention_covers_a_whole_album_or_paste(rig):
    ann = rig.telegram.person(group=rig.group)
    for caption in ("", "@lastword_bot these", ""):
        ann.post(caption, photo=picture(), media_group_id="1")
    ann.post(photo=picture(), media_group_id="2")
    for text in ("@lastword_bot " + "x" * 4000, "y" * 4096, "the end"):
        ann.post(text, date=100)
    ann.post("Lunch?", date=110)
    inbounds = await rig.poll()
    assert [inbound.message_id for inbound in inbounds] == ["1", "2", "3", "5", "6", "7"]
    assert all(inbound.addressed for inbound in inbounds)


async def test_a_reply_in_a_group_shows_the_bot_the_file(rig):
    photo = rig.telegram.person(1002, "Bob", group=rig.group).post(photo=picture())
    rig.telegram.person(group=rig.group).post("@lastword_bot what is it?", reply_to=photo)
    [inbound] = await rig.poll()
    assert (inbound.sender, inbound.meta["reply_to_sender"]) == ("Ann", "Bob")
    assert await rig.channel.fetch(inbound.attachments[0]) == picture()


async def test_a_supergroup_keeps_its_group_s_address_and_permission(rig):
    ann = rig.telegram.person(group=rig.group)
    new = rig.telegram.upgrade(rig.group)
    ann.post("@lastword_bot one")
    await rig.poll()
    ann.post("@lastword_bot two")
    await rig.poll()
    ann.post("@lastword_bot three")
    inbounds = await rig.poll(allow_groups=[new])
    assert [str(inbound.conversation) for inbound in inbounds] == [f"telegram:{rig.group}"] * 3


async def test_only_a_press_by_an_allowed_person_counts(rig):
    ann = rig.telegram.person(group=rig.forum, topic=7)
    await rig.send(Send("Run it?", buttons=(Button("Allow", "yes:1"),)), ann)
    stranger = rig.telegram.person(666, group=rig.forum, topic=7).tap("Allow")
    press = ann.tap("Allow")
    async with rig.listening():
        [inbound] = await rig.received()
        assert "Only the people" in await rig.telegram.until(lambda: stranger.toast)
    assert (inbound.kind, inbound.text, inbound.press_id) == (Kind.PRESS, "yes:1", press.id)
    assert (str(inbound.conversation), inbound.message_id) == (ann.address, "8")


async def test_an_edit_that_changes_nothing_is_ignored_even_for_an_old_message(rig):
    command, question = rig.ann.post("/stop"), rig.ann.post("Fix a")
    unreadable = rig.ann.post("This", video={"file_id": "lacks the rest"})
    for number in range(120):
        rig.ann.post(f"Message {number}")
    before = len(await rig.poll())
    for message in (command, question, unreadable):
        rig.ann.edit(message, message.text)
    rig.ann.edit(question, "Fix b")
    assert [inbound.text for inbound in (await rig.poll())[before:]] == ["Fix b"]


async def test_an_edit_does_not_rerun_a_command_that_is_older_than_the_stored_checksums(rig):
    forgotten, remembered = rig.ann.post("/stop"), rig.ann.post("Fix a")
    await rig.poll()
    checksum = zlib.crc32(b"Fix a\0")
    rig.inbox = {}
    rig.stored = {"telegram:seen:1001:0": f"2:{checksum}:1001", "telegram:seen_from:1001": 2}
    rig.ann.edit(forgotten, "/stop")
    rig.ann.edit(remembered, "Fix a")
    rig.ann.edit(forgotten, "Go on")
    assert [inbound.text for inbound in await rig.poll()] == ["Go on"]


async def test_another_photo_in_a_rich_message_is_a_change(rig):
    def rich(name):
        return {"blocks": [{"type": "photo", "photo": [SIZED | {"file_unique_id": name}]}]}

    message = rig.ann.post(rich_message=rich("old"))
    rig.ann.edit(message, "")
    message.extra["rich_message"] = rich("new")
    rig.ann.edit(message, "")
    assert len(await rig.poll()) == 2


async def test_in_a_group_a_command_may_have_the_bot_s_name_before_or_after_it(rig):
    ann = rig.telegram.person(group=rig.group)
    commands = ["@lastword_bot /stop", "@LastWord_bot,\n/stop", "/stop @lastword_bot"]
    others = ["@lastword_bot what does /stop do?", "@lastword_bot /etc is full"]
    for text in (*commands, "@lastword_bot: /model gpt", *others, "@lastword_bot_two /stop"):
        ann.post(text)
    assert [(inbound.kind, inbound.text) for inbound in await rig.poll()] == [
        *[(Kind.COMMAND, "stop")] * 3,
        (Kind.COMMAND, "model gpt"),
        *[(Kind.MESSAGE, text) for text in others],
    ]


async def test_forwards_after_a_comment_that_mentions_the_bot_are_addressed_to_it(rig):
    ann, bob = (rig.telegram.person(id, group=rig.group) for id in (1001, 1002))
    ann.post("@lastword_bot summarise this", date=100)
    bob.post("Someone else's", forward_origin=FORWARDED, date=100)
    ann.post("One", forward_origin=FORWARDED, date=101)
    ann.post("Two", forward_origin=FORWARDED, date=103)
    ann.post("Lunch?", date=103)
    ann.post("Later", forward_origin=FORWARDED, date=110)
    inbounds = await rig.poll()
    assert [inbound.text for inbound in inbounds] == ["@lastword_bot summarise this", "One", "Two"]
    assert all(inbound.addressed and not inbound.gather_s for inbound in inbounds)
