"""The `POST /events` route, without the engine."""

import asyncio
import io
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from lastword import event_targets
from lastword.channels.telegram.channel import TelegramChannel
from lastword.channels.telegram.config import TelegramOptions
from lastword.runtime.channels import ChannelManager
from lastword.runtime.utils import limits
from lastword.web.events import routes
from tests.events.helpers import OWNER, FakeInbox

TOKEN = "the-events-token"
EVENT = {"id": "run-1", "source": "ci", "target": "telegram:1001", "content": "3 failed"}


def serve(accept):
    channels = ChannelManager(
        [TelegramChannel(TelegramOptions(token="1:not-a-token", allow_users=[1001]))], None
    )

    async def notify(*posted):
        await accept([event_targets.build_event(*posted, channels)])

    app = web.Application(client_max_size=limits.BODY_BYTES)
    app.add_routes(routes(TOKEN, notify))
    return TestClient(TestServer(app))


async def post(client, body=EVENT, authorization=f"Bearer {TOKEN}"):
    data = io.BytesIO(body if isinstance(body, bytes) else json.dumps(body).encode())
    headers = {"Authorization": authorization} if authorization else {}
    async with client.post("/events", data=data, headers=headers) as response:
        return response.status, (await response.json()).get("error")


async def test_the_http_response_waits_for_the_commit():
    entered, committed = asyncio.Event(), asyncio.Event()

    async def accept(inbounds):
        entered.set()
        await committed.wait()

    async with serve(accept) as client:
        posting = asyncio.create_task(post(client))
        await entered.wait()
        await post(client, authorization=None)  # a whole round trip passes
        assert not posting.done()
        committed.set()
        assert await posting == (202, None)


async def test_a_repeated_id_is_accepted_and_ignored():
    inbox = FakeInbox()
    async with serve(inbox) as client:
        for change in ({}, {"content": "again"}, {"source": "cd"}, {"id": 2, "target": None}):
            assert await post(client, EVENT | change) == (202, None)
    assert [(e.source, e.meta["event_id"], e.conversation) for e in inbox.events.values()] == [
        ("ci", "run-1", OWNER),
        ("cd", "run-1", OWNER),
        ("ci", "2", OWNER),
    ]


@pytest.mark.parametrize("authorization", [None, "Bearer", "Bearer nö", f"Basic {TOKEN}", TOKEN])
async def test_the_token_is_checked_before_the_body(authorization):
    async with serve(FakeInbox()) as client:
        status, _ = await post(client, b"not JSON", authorization)
    assert status == 401


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "Invalid JSON"),
        (b"\xff", 400, "Invalid JSON"),
        pytest.param(b"[" * 100_000, 400, "Invalid JSON", id="deep"),
        ([EVENT], 400, "JSON object"),
        ({"id": "1", "source": "ci"}, 400, "content: Field required"),
        (EVENT | {"content": " "}, 400, "content: it is empty"),
        (EVENT | {"content": {"a": 1}}, 400, "content: Input should be a valid string"),
        (EVENT | {"id": ""}, 400, "id: "),
        (EVENT | {"traget": "telegram:2"}, 400, "traget: "),
        (EVENT | {"source": "Telegram"}, 400, "reserved"),
        (EVENT | {"target": "1001"}, 400, "telegram:CHAT"),
        (EVENT | {"target": "telegram:666"}, 403, "telegram:666 is not allowed"),
        (EVENT | {"content": "x" * limits.BODY_BYTES}, 413, "over 1,048,576 bytes"),
    ],
)
async def test_a_refusal_names_its_cause(body, status, cause):
    inbox = FakeInbox()
    async with serve(inbox) as client:
        answer = await post(client, body)
    assert answer[0] == status and cause in answer[1]
    assert not inbox.events


async def test_a_full_inbox_tells_the_client_to_retry():
    inbox = FakeInbox()
    inbox.full = True
    async with serve(inbox) as client:
        assert await post(client) == (429, "Too many events are waiting.")


async def test_content_with_half_an_emoji_is_accepted():
    inbox = FakeInbox()
    async with serve(inbox) as client:
        assert await post(client, EVENT | {"content": "cut \ud83d"}) == (202, None)
    assert [event.text for event in inbox.events.values()] == ["cut ?"]
