"""Sending to Telegram, downloading from it, and classifying its failures."""

import asyncio
import subprocess
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from telegram import MessageEntity

from lastword.channels import REPEAT_MARK
from lastword.channels.telegram import client
from lastword.channels.telegram.errors import TelegramUnreachable, TokenRejected
from lastword.channels.telegram.formatting import TOPIC_MARK
from lastword.runtime.types.channel import Refused, Retry, Sent, Unfetchable, Unknown
from lastword.runtime.types.messages import (
    Address,
    Attachment,
    Button,
    Delete,
    Edit,
    Media,
    React,
    Send,
    Toast,
    Typing,
)
from lastword.runtime.utils.errors import LastwordError
from lastword.testing import flood_wait, lost_request, lost_response, picture, refusal, server_error


async def test_a_send_makes_exactly_one_call(rig):
    question = rig.ann.post("Well?")
    send = Send("😀 **Yes**", reply_to=str(question.id), buttons=(Button("Ok", "ok"),), silent=True)
    results = await rig.send(send)
    [message] = rig.ann.messages
    assert results == [Sent(str(message.id))]
    assert (message.text, message.reply_to, message.silent) == ("😀 Yes", question.id, True)
    assert message.entities == [{"type": "bold", "offset": 3, "length": 3}]
    assert message.buttons == {"Ok": "ok"}
    assert [call.method for call in rig.telegram.calls] == ["sendMessage"]


async def test_a_repeat_is_marked(rig):
    await rig.send(Send("x" * 5000), repeat=True)
    assert [text.lstrip("x") for text in rig.ann.texts] == [f"\n\n{REPEAT_MARK}"] * 2


@pytest.mark.parametrize(
    ("fault", "kind", "facts"),
    [
        (flood_wait(900), Retry, {"flood_wait_s": 900}),
        (refusal("Unauthorized", 401), Retry, {"flood_wait_s": None}),
        (refusal("Not Found", 404), Retry, {"flood_wait_s": None}),
        (lost_request(), Unknown, {"server_error": False}),
        (lost_response(), Unknown, {"server_error": False}),
        (server_error(500), Unknown, {"server_error": True}),
        (refusal(), Refused, {"unreachable": False}),
        (refusal("Request Entity Too Large", 413), Refused, {"unreachable": False}),
        (refusal("Bad Request: chat not found"), Refused, {"unreachable": True}),
        (refusal("Bad Request: have no write access to the chat"), Refused, {"unreachable": True}),
    ],
)
async def test_each_failure_is_classified_without_a_retry(rig, fault, kind, facts):
    rig.telegram.fail(fault)
    [result] = await rig.send(Send("hi"))
    assert type(result) is kind
    assert {name: getattr(result, name) for name in facts} == facts
    assert len(rig.telegram.calls) == 1


async def test_a_refused_connection_is_safe_to_retry(rig):
    async with rig.telegram.outage():
        assert await rig.send(Send("hi")) == [
            Retry("cannot connect to 127.0.0.1: Connection refused")
        ]


async def test_a_send_that_times_out_has_an_unknown_outcome(rig):
    held, sending = rig.telegram.hold(), asyncio.create_task(rig.send(Send("hi")))
    await held.reached()
    rig.clock.elapse(client.CALL_S)
    assert await sending == [Unknown("no answer from Telegram within 40 s")]


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [(200, "<html>", Unknown), (200, "{}", Unknown), (403, "<html>", Retry), (404, "", Retry)],
)
async def test_a_gateway_error_is_not_blamed_on_the_chat_or_token(rig, status, body, kind):
    async def answer(_):
        return web.Response(status=status, text=body)

    async with (
        RawTestServer(answer) as gateway,
        rig.new_channel(api_url=str(gateway.make_url("/"))) as rig.channel,
    ):
        assert [type(result) for result in await rig.send(Send("hi"))] == [kind]
        with pytest.raises(TelegramUnreachable):
            await rig.channel.client.identify()


async def test_the_proxy_of_the_environment_is_used(rig, monkeypatch):
    async with RawTestServer(lambda _: None) as closed:
        nowhere = str(closed.make_url("/"))
    monkeypatch.setenv("http_proxy", rig.telegram.url)
    monkeypatch.setenv("no_proxy", "")
    async with rig.new_channel(api_url=nowhere) as rig.channel:
        await rig.send(Send("hi"))
    assert rig.ann.texts == ["hi"]


@pytest.mark.parametrize("group", [None, -500])
async def test_a_chat_that_blocked_the_bot_is_unreachable(rig, group):
    person = rig.telegram.person(group=group)
    person.block()
    assert await rig.send(Send("**hi**"), person) == [Refused(person.room.forbidden, True)]


async def test_refused_formatting_is_sent_as_its_source(rig):
    rig.telegram.fail(refusal("Bad Request: SOMETHING_NEW"))
    assert await rig.send(Send("**See** [this](https://a.io)")) == [Sent("1")]
    assert rig.ann.texts == ["**See** [this](https://a.io)"]
    assert rig.ann.messages[0].entities == []


async def test_a_refused_part_of_a_long_answer_keeps_its_links(rig):
    rig.telegram.fail(None, refusal("Bad Request: ENTITIES_TOO_LONG"))
    await rig.send(Send("word " * 1000 + "[this](https://a.io) too"))
    assert rig.ann.texts[1].endswith("word this (https://a.io) too")


async def test_a_reply_to_a_deleted_message_stays_in_its_topic(rig):
    ann = rig.telegram.person(group=rig.forum, topic=7)
    ann.delete(question := ann.post("Well?"))
    await rig.send(Send("One", reply_to=str(question.id)), ann)
    rig.telegram.fail(refusal("Bad Request: message to be replied not found"))
    await rig.send(Send("Two", reply_to=str(question.id)), ann)
    assert ann.texts == ["One", "Two"]


@pytest.mark.parametrize("deleted", [True, False])
async def test_a_message_for_a_missing_topic_goes_to_its_chat_with_a_note(rig, deleted):
    ann = rig.telegram.person(group=rig.forum, topic=7)
    if deleted:
        rig.telegram.delete_topic(rig.forum, 7)
    else:
        ann.room.closed_topics.add(7)
    await rig.send(Send("**Done**"), ann)
    [message] = rig.telegram.person(group=rig.forum).messages
    assert (message.text, len(message.entities)) == (f"Done\n\n{TOPIC_MARK}", 1)
    assert [type(result) for result in await rig.send(Typing(), ann)] == [Refused]


async def test_a_send_follows_a_group_that_became_a_supergroup(rig):
    ann, address = rig.telegram.person(group=rig.group), Address("telegram", str(rig.group))
    new = rig.telegram.upgrade(rig.group)
    await rig.send(Send("One", reply_to="1"), address)
    async with rig.new_channel() as rig.channel:
        await rig.send(Send("Two"), address)
        assert rig.channel.resolve(Address("telegram", str(new))) == address
    assert [(m.text, m.reply_to) for m in ann.messages] == [("One", None), ("Two", None)]
    assert [call.chat for call in rig.telegram.calls] == [rig.group, new, new]


async def test_files_go_as_photos_or_documents_with_a_caption(rig, tmp_path):
    files = {"chart.png": picture(), "tall.png": picture(1, 50), "отчёт 1.txt": b"x", "a\nb": b"y"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    ann = rig.telegram.person(group=rig.forum, topic=7)
    results = await rig.send(Send("**Here**", tuple(str(tmp_path / name) for name in files)), ann)
    assert results == [Sent(str(message.id)) for message in ann.messages]
    assert [(m.text, m.file.kind, m.file.name) for m in ann.messages] == [
        ("Here", "photo", "chart.png"),
        ("", "document", "tall.png"),
        ("", "document", "отчёт 1.txt"),
        ("", "document", "a_b"),
    ]
    assert [message.file.data for message in ann.messages] == list(files.values())


async def test_text_too_long_for_a_caption_goes_first(rig, tmp_path):
    (tmp_path / "a.txt").write_text("x")
    await rig.send(Send("y" * 1000, (str(tmp_path / "a.txt"),)), repeat=True)
    assert rig.ann.texts == [f"{'y' * 1000}\n\n{REPEAT_MARK}", REPEAT_MARK]


async def test_a_file_that_vanished_is_refused(rig, tmp_path):
    (tmp_path / "a.txt").write_text("x")
    [part] = rig.channel.split(Send("", (str(tmp_path / "a.txt"),)))
    (tmp_path / "a.txt").unlink()
    result = await rig.channel.send(Address.parse(rig.ann.address), part, repeat=False, key="")
    assert result == Refused("a.txt cannot be read: No such file or directory")


async def test_a_long_answer_arrives_whole_as_a_file(rig):
    await rig.send(Send(source := "слово " * 5000))
    assert rig.ann.messages[1].file.data.decode() == source


async def test_edits_and_deletes_can_be_repeated(rig):
    await rig.send(Send("One", buttons=(Button("Ok", "ok"),)))
    [message] = rig.ann.messages
    for _ in range(2):
        assert await rig.send(Edit("1", "*Two*", (Button("No", "no"),)), repeat=True) == [Sent()]
    assert (message.text, message.buttons) == ("Two", {"No": "no"})
    await rig.send(Edit("1", None))
    assert (message.text, message.buttons) == ("Two", {})
    assert await rig.send(Delete("1")) == await rig.send(Delete("1")) == [Sent()]
    assert await rig.send(Edit("1", "Three")) == [Refused("Message to edit not found")]


async def test_an_edit_of_a_file_changes_its_caption(rig, tmp_path):
    (tmp_path / "a.txt").write_text("x")
    await rig.send(Send("Draft", (str(tmp_path / "a.txt"),)))
    await rig.send(Edit("1", "Final"))
    assert rig.ann.texts == ["Final"]


async def test_reactions_typing_and_toasts_are_delivered(rig):
    ann = rig.telegram.person(group=rig.forum, topic=7)
    message = ann.post("Thanks")
    await rig.send(Send("Sure?", buttons=(Button("Ok", "ok"),)), ann)
    press = ann.tap("Ok")
    for outbound in (React(str(message.id), "❤\ufe0f"), Typing(), Toast(press.id, "x" * 300)):
        assert await rig.send(outbound, ann) == [Sent()]
    assert (message.reaction, press.toast) == ("❤", "x" * 200)
    assert rig.telegram.called("sendChatAction")[0].params["message_thread_id"] == 7


async def test_typing_names_a_forums_general_topic_and_a_send_does_not(rig):
    ann = rig.telegram.person(group=rig.forum)
    for is_forum in (True, False):
        ann.room.forum = is_forum
        ann.post("@lastword_bot hello")
        await rig.poll()
        async with rig.new_channel() as rig.channel:
            assert await rig.send(Typing(), ann) == [Sent()]
            await rig.send(Send("Hello"), ann)
    for method, topics in (("sendChatAction", [1, None]), ("sendMessage", [None, None])):
        calls = rig.telegram.called(method)
        assert [call.params.get("message_thread_id") for call in calls] == topics


@pytest.mark.parametrize(
    ("given", "resolved"),
    [
        ("telegram:01001", "telegram:1001"),
        ("telegram:-1001234567890/1", "telegram:-1001234567890"),
        ("telegram:-1001234567890/07", "telegram:-1001234567890/7"),
        ("telegram:666", "None"),
        ("telegram:-1001", "None"),
        ("telegram:1_001", "None"),
        ("terminal:1001", "None"),
    ],
)
async def test_an_allowed_address_resolves_to_its_canonical_form(rig, given, resolved):
    assert str(rig.channel.resolve(Address.parse(given))) == resolved


async def test_rate_limits_apply_per_chat_and_overall_but_not_per_topic(rig):
    private, one, two = (
        set(rig.channel.rates(Address.parse(f"telegram:{to}"))) for to in ("1001", "-5/2", "-5/3")
    )
    assert one == two
    assert [(rate.count, rate.seconds) for rate in private & one] == [(30, 1)]
    assert {(rate.count, rate.seconds) for rate in one - private} == {(5, 5), (20, 62)}


async def test_a_download_gives_the_bytes_or_the_reason(rig):
    rig.ann.post(file=("a.txt", b"<data>"))
    rig.ann.post(file=("big.bin", bytes(21 << 20)))
    assert await rig.channel.fetch(Attachment(Media.FILE, "file1", "a.txt")) == b"<data>"
    for size in (None, 21 << 20):
        with pytest.raises(Unfetchable, match="over 20 MB"):
            await rig.channel.fetch(Attachment(Media.FILE, "file2", "big.bin", size))
    rig.telegram.fail(lost_request(), method="download", times=None)
    with pytest.raises(Unfetchable, match="connection to Telegram broke"):
        await rig.channel.fetch(Attachment(Media.FILE, "file1", "a.txt"))


async def test_identify_tells_a_bad_token_from_an_outage(rig):
    assert (await rig.channel.client.identify()).username == "lastword_bot"
    async with rig.new_channel(token="1:wrong-token") as channel:
        with pytest.raises(TokenRejected, match="@BotFather") as rejected:
            await channel.client.identify()
    assert "wrong-token" not in str(rejected.value)
    async with rig.telegram.outage():
        with pytest.raises(TelegramUnreachable, match="Connection refused"):
            await rig.channel.client.identify()


@pytest.mark.parametrize(
    ("token", "cause"), [(None, "No bot token"), ("bot 1:x", "not of the form")]
)
async def test_a_missing_or_malformed_token_is_named(rig, token, cause):
    with pytest.raises(LastwordError, match=cause):
        rig.new_channel(token=token)


def test_polling_starts_without_the_slow_imports():
    script = "import sys, lastword.channels.telegram.channel; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "telegram" in loaded
    assert not {"markdown_it", "aiohttp.web", "httpcore"} & set(loaded)


MAKEFILE = "all:\n\tcc -o app app.c\n"


async def test_code_that_needs_its_tabs_keeps_its_indentation_and_comes_as_a_file(rig):
    await rig.send(Send(f"Use:\n```makefile\n{MAKEFILE}```\n```go\nif a {{\n\t\tb()\n}}\n```"))
    text, file = rig.ann.messages
    assert text.text == "Use:\n\nall:\n    cc -o app app.c\n\nif a {\n        b()\n}"
    assert (file.file.name, file.file.data.decode()) == ("Makefile", MAKEFILE)


@pytest.mark.parametrize(
    ("send", "names"),
    [
        (Send(f"```\n{MAKEFILE}```\n" * 2), ["code.txt"]),
        (Send("```tsv\na\tb\n```\n```python\nsep = '\t'\n```"), ["data.tsv", "code.txt"]),
        (Send("".join(f"```\n{n}\tb\n```\n" for n in range(6))), ["answer.md"]),
        (Send("Prose\twith a tab"), []),
        (Send("```diff\n+\tb\n```", buttons=(Button("Allow", "yes"),)), []),
    ],
)
async def test_only_code_that_needs_its_tabs_is_attached_as_a_file(rig, send, names):
    await rig.send(send)
    assert [message.file.name for message in rig.ann.messages[1:]] == names


async def test_what_telegram_would_drop_is_sent_in_a_form_that_it_keeps(rig):
    rig.telegram.fail(None, refusal("Bad Request: SOMETHING_NEW"))
    await rig.send(Send("Pa\u030a\u2028land"))
    await rig.send(Send("```go\n\tb()\n```"))
    assert rig.ann.texts == ["På\nland", "```go\n    b()\n```"]


async def test_the_fake_cleans_text_as_telegram_does(rig):
    code = MessageEntity("pre", offset=4, length=5)
    await rig.channel.client.send_message(rig.ann.id, "😀\r\n\t\ta\u202eb", entities=[code])
    [message] = rig.ann.messages
    assert message.text == "😀\n  ab"
    assert message.entities == [{"type": "pre", "offset": 3, "length": 4}]
