"""A bug in the channel is logged with its traceback, and is not mistaken for a network error."""

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from lastword.channels.telegram import content
from lastword.runtime.types.channel import Refused, Sent, Unfetchable
from lastword.runtime.types.messages import Address, Attachment, Button, Edit, Kind, Media, Send


def logged_exceptions(caplog):
    return [record.exc_info[0] for record in caplog.records if record.exc_info]


def broken(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("part", "error"),
    [
        ({"do": "text", "text": "a", "entities": [{"kind": "bold"}]}, TypeError),
        ({"do": "text", "text": "\ud83d"}, UnicodeEncodeError),
        ({"do": "edit", "text": "a"}, KeyError),
    ],
)
async def test_a_part_that_cannot_be_encoded_is_refused_without_a_request(rig, caplog, part, error):
    result = await rig.channel.send(Address.parse(rig.ann.address), part, repeat=False, key="")
    assert result == Refused(f"Lastword raised {error.__name__}, and its log has the details")
    assert (logged_exceptions(caplog), rig.telegram.calls) == ([error], [])


async def test_an_unexpected_field_in_the_response_does_not_fail_a_send(rig):
    async def answer(_):
        return web.json_response({"ok": True, "result": {"message_id": 7, "chat": "odd"}})

    async with (
        RawTestServer(answer) as server,
        rig.new_channel(api_url=str(server.make_url("/"))) as rig.channel,
    ):
        assert await rig.send(Send("hi")) + await rig.send(Edit("7", "ho")) == [Sent("7"), Sent()]


async def test_a_bug_in_a_download_is_logged(rig, caplog):
    with pytest.raises(Unfetchable, match="raised TypeError"):
        await rig.channel.fetch(Attachment(Media.FILE, object(), "a.txt"))
    assert logged_exceptions(caplog) == [TypeError]


async def test_a_parser_bug_drops_no_input_and_admits_no_stranger(rig, caplog, monkeypatch):
    await rig.send(Send("Sure?", buttons=(Button("Ok", "ok"),)))
    monkeypatch.setattr(content, "name", broken)
    monkeypatch.setattr(content, "text", broken)
    ann = rig.telegram.person(group=rig.forum, topic=7)
    rig.ann.tap("Ok")
    ann.post("Lunch?")
    ann.post("@lastword_bot hello")
    rig.telegram.person(666).post("Hello")
    rig.telegram.person(group=-9).post("@lastword_bot hello")
    press, message = await rig.poll()
    assert (press.kind, press.text) == (Kind.PRESS, "ok")
    assert (str(message.conversation), message.addressed) == (ann.address, True)
    assert message.text.startswith("@lastword_bot hello\n[Part of this message")
    assert logged_exceptions(caplog) == [ZeroDivisionError] * 5


async def test_a_bug_in_storing_is_logged_once_and_the_update_stays_pending(rig, caplog):
    rig.accept = broken
    rig.ann.post("One")
    async with rig.listening():
        await rig.telegram.until(lambda: len(rig.telegram.called("getUpdates")) > 3)
    assert (logged_exceptions(caplog), len(rig.telegram.updates.pending)) == (
        [ZeroDivisionError],
        1,
    )
