"""Simulates a Matrix user with nio's client, its own device and keys, and no Lastword code."""

import asyncio
import io
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self
from uuid import uuid4

import aiohttp
import nio
from nio.crypto import decrypt_attachment

logging.getLogger("nio").setLevel(logging.CRITICAL)

PATIENCE_S = 60
ENCRYPTED = "m.room.encrypted"
_NO_EVENTS = {"room": {"timeline": {"limit": 1}, "ephemeral": {"not_types": ["*"]}}}


@dataclass
class Message:
    """A Matrix message as a client shows it, with its edits applied."""

    id: str
    sender: str
    at: float
    encrypted: bool
    content: dict
    thread: str | None
    reply_to: str | None
    reactions: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return self.content["body"]


class Person:
    def __init__(self, url: str, account: dict) -> None:
        self.id, self._url = account["user_id"], url
        config = nio.AsyncClientConfig(
            store=nio.store.SqliteMemoryStore, backoff_factor=0.05, max_timeout_retry_wait_time=1
        )
        self.client = nio.AsyncClient(url, self.id, config=config)
        self.client.restore_login(self.id, account["device_id"], account["access_token"])
        self._events: dict[str, list[dict]] = {}
        self._read_to: dict[str, str] = {}
        self._busy = asyncio.Lock()

    async def __aenter__(self) -> Self:
        await self.sync()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.client.close()

    async def call(self, method: str, where: str, body: dict | None = None, **query: str) -> dict:
        """Call the client API, retrying until the server is reachable."""
        url = f"{self._url}/_matrix/client/v3/{where}"
        headers = {"Authorization": f"Bearer {self.client.access_token}"}
        while True:
            try:
                async with self.client.client_session.request(
                    method, url, json=body, params=query, headers=headers
                ) as response:
                    assert response.ok, await response.text()
                    return await response.json()
            except aiohttp.ClientError:
                await asyncio.sleep(0.2)

    async def sync(self) -> None:
        async with self._busy:
            while _checked(await self.client.sync(0, _NO_EVENTS)).to_device_events:
                pass
            if self.client.should_upload_keys:
                _checked(await self.client.keys_upload())
            if self.client.should_query_keys:
                _checked(await self.client.keys_query())

    # Rooms

    async def create(self, *invited: str, encrypted: bool = True, **more: object) -> str:
        state = [{"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}]
        wanted = {"invite": invited, "initial_state": state if encrypted else [], **more}
        return (await self.call("POST", "createRoom", wanted))["room_id"]

    async def join(self, room: str) -> None:
        await self.call("POST", f"join/{room}", {})

    async def members(self, room: str) -> list[str]:
        return [*(await self.call("GET", f"rooms/{room}/joined_members"))["joined"]]

    async def invitations(self) -> list[str]:
        await self.sync()
        return [*self.client.invited_rooms]

    # Writing

    async def send(self, room: str, content: dict, kind: str = "m.room.message") -> str:
        await self.sync()
        async with self._busy:
            sent = await self.client.room_send(room, kind, content, uuid4().hex, True)
        return _checked(sent).event_id

    async def say(
        self,
        room: str,
        text: str,
        *,
        to: str | None = None,
        thread: str | None = None,
        reply_to: str | None = None,
    ) -> str:
        content: dict = {"msgtype": "m.text", "body": text, "m.mentions": {}}
        if to:
            content["m.mentions"] = {"user_ids": [to]}
        relation = {"m.in_reply_to": {"event_id": reply_to or thread}}
        if thread:
            relation |= {
                "rel_type": "m.thread",
                "event_id": thread,
                "is_falling_back": not reply_to,
            }
        return await self.send(
            room, content | ({"m.relates_to": relation} if thread or reply_to else {})
        )

    async def edit(self, room: str, event: str, text: str) -> str:
        new, relation = (
            {"msgtype": "m.text", "body": text},
            {"rel_type": "m.replace", "event_id": event},
        )
        return await self.send(
            room, new | {"body": f"* {text}", "m.new_content": new, "m.relates_to": relation}
        )

    async def react(self, room: str, event: str, key: str) -> str:
        relation = {"rel_type": "m.annotation", "event_id": event, "key": key}
        return await self.send(room, {"m.relates_to": relation}, "m.reaction")

    async def upload(self, data: bytes, *, encrypted: bool = True) -> dict:
        """Upload a file, and return the message fields that refer to it."""
        sent, key = await self.client.upload(
            io.BytesIO(data), encrypt=encrypted, filesize=len(data)
        )
        url = _checked(sent).content_uri
        return {"file": key | {"url": url}} if encrypted else {"url": url}

    # Reading

    async def download(self, message: Message) -> bytes:
        file = message.content.get("file")
        data = _checked(await self.client.download(mxc=(file or message.content)["url"])).body
        if not file:
            return data
        return decrypt_attachment(data, file["key"]["k"], file["hashes"]["sha256"], file["iv"])

    async def read(self, room: str) -> list[Message]:
        """Return a room's messages, oldest first. One without its key reads "UNDECRYPTABLE"."""
        events, known = self._events.setdefault(room, []), len(self._events[room])
        while True:
            start = {"from": self._read_to[room]} if room in self._read_to else {}
            page = await self.call("GET", f"rooms/{room}/messages", dir="f", limit="100", **start)
            if "end" not in page:
                break
            events += page["chunk"]
            self._read_to[room] = page["end"]
        if any(event["type"] == ENCRYPTED for event in events[known:]):
            await self.sync()
        events[:] = (self._decrypted(room, event) for event in events)
        return _shown(events)

    async def until(self, look: Callable, what: str = "the condition"):
        """Poll the async function `look` until it returns a true value, and return that value."""
        deadline = time.monotonic() + PATIENCE_S
        while not (found := await look()):
            assert time.monotonic() < deadline, f"Waited {PATIENCE_S} s in vain for {what}."
            await asyncio.sleep(0.05)
        return found

    def _decrypted(self, room: str, event: dict) -> dict:
        if event["type"] != ENCRYPTED or not event["content"]:
            return event
        opened = self.client.olm.decrypt_event(nio.MegolmEvent.from_dict(event), room)
        if not opened:
            return event
        return event | {key: opened.source[key] for key in ("type", "content")} | {"sealed": True}


def _shown(events: list[dict]) -> list[Message]:
    shown: dict[str, Message] = {}
    for event in events:
        content, kind = event["content"], event["type"]
        relation = content.get("m.relates_to", {})
        about = shown.get(relation.get("event_id"))
        if kind == "m.room.redaction":
            shown.pop(content.get("redacts") or event["redacts"], None)
        elif kind == "m.reaction" and about:
            about.reactions.append(relation["key"])
        elif relation.get("rel_type") == "m.replace":
            if about:
                about.content = content.get("m.new_content", {"body": "UNDECRYPTABLE"})
        elif kind in ("m.room.message", ENCRYPTED) and content:
            replied = None if relation.get("is_falling_back") else relation.get("m.in_reply_to")
            shown[event["event_id"]] = Message(
                event["event_id"],
                event["sender"],
                event["origin_server_ts"] / 1000,
                "sealed" in event,
                {"body": "UNDECRYPTABLE"} | content,
                relation.get("event_id"),
                replied and replied["event_id"],
            )
    return [*shown.values()]


def _checked(response):
    assert not isinstance(response, nio.ErrorResponse), response
    return response
