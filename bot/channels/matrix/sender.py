"""Sends one part to a Matrix room, and estimates how much of the server's rate limit is left.

The outbox's key is used as the transaction id, so the server ignores a second attempt.
"""

import asyncio
import hashlib
import json
from contextlib import suppress
from pathlib import Path

from ...runtime.types.channel import REPEAT_MARK, Part, Refused, Result, Retry, Sent, Unknown
from ...runtime.types.messages import Address
from ...runtime.utils.clock import Clock
from . import html, media
from .addresses import MatrixRooms, RoomState
from .client import HomeserverUnreachable, Json, RateLimited, RequestRejected, ServerError, path
from .formatting import CHOICES, RESERVED_EVENTS
from .session import MatrixSession

TYPING_S = 15
_TAG = "lastword.tag"  # not encrypted, so that any of the bot's devices can read it back
_READ_BACK = 200  # how many of the bot's latest events to search for an earlier attempt
_MAX_REACTION_CHOICES = 3  # up to this many choices get a reaction each, to tap
_KEYCAPS = [f"{digit}\ufe0f\u20e3" for digit in range(1, 10)]
_BUCKET_SIZE, _REFILL_S = 10, 5  # Synapse's defaults, for all of an account's rooms together
_MAX_OVERDRAFT = 4  # beyond this, the server's limit must be higher than the default


class _OutcomeUnknown(Exception):
    """The call that sends the part failed in such a way that the part may have arrived."""


class TokenBucket:
    """Estimates how many more events the server will accept at present.

    Optional events, such as status updates, are skipped when few are left. The estimate never
    delays an answer: only a flood wait from the server does.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._tokens, self._updated_at = float(_BUCKET_SIZE), clock.now()

    def has(self, events: int) -> bool:
        """Return whether the server would probably accept this many more events."""
        return self._refilled() >= events

    def spend(self) -> None:
        """Count an event that the server accepted. If it accepts far more than expected, reset."""
        self._tokens = self._refilled() - 1
        if self._tokens < -_MAX_OVERDRAFT:
            self._tokens = _BUCKET_SIZE

    def exhaust(self, wait_s: float) -> None:
        """Empty the bucket for a flood wait. The next free event goes to the part that waited."""
        self._tokens, self._updated_at = -min(_BUCKET_SIZE, wait_s / _REFILL_S), self._clock.now()

    def _refilled(self) -> float:
        now = self._clock.now()
        gained = max(0, now - self._updated_at) / _REFILL_S
        self._tokens, self._updated_at = min(_BUCKET_SIZE, self._tokens + gained), now
        return self._tokens


class MatrixSender:
    """Sends parts for one login session, and creates direct chats as they are needed."""

    def __init__(self, session: MatrixSession, rooms: MatrixRooms, bucket: TokenBucket) -> None:
        self._session = session
        self._client = session.client
        self._rooms = rooms
        self._bucket = bucket
        self._creating = asyncio.Lock()
        self._typing: set[str] = set()

    async def send(self, address: Address, part: Part, repeat: bool, key: str) -> Result:
        """Make one attempt to send a part, and return the outcome."""
        if part["do"] == "nothing":
            return Sent()
        if "needs" in part and not self._bucket.has(part["needs"]):
            return Retry("the server's rate is kept for answers")
        try:
            if not (room := await self._destination(address)):
                return Refused("the room is not a direct chat any more", unreachable=True)
            return await self._perform(room, address, part, repeat, key)
        except _OutcomeUnknown as error:
            return Unknown(str(error), server_error=isinstance(error.__cause__, ServerError))
        except RateLimited as error:
            self._bucket.exhaust(error.wait_s)
            return Retry(error.cause, error.wait_s)
        except HomeserverUnreachable as error:
            return Retry(error.cause)
        except RequestRejected as error:
            is_excluded = error.status == 403 and part["do"] == "text"
            return Refused(error.reason, unreachable=is_excluded)

    async def _destination(self, address: Address) -> str | None:
        """Return the room to send to, creating a person's direct chat if there is none.

        A message for one person is never sent to a room that someone else has entered.
        """
        rooms, person = self._rooms, self._rooms.direct_user(address.chat)
        if person and (room := rooms.room_id(address)):
            rooms.update(room, await self._session.room(room))
        if address.chat != person:
            return address.chat if rooms.direct_user(address.chat) == person else None
        if not rooms.room_id(address):
            async with self._creating:
                if not rooms.room_id(address):
                    both = RoomState({user: user for user in (person, self._session.user)})
                    rooms.update(await self._create_direct_chat(person), both)
        return rooms.room_id(address)

    async def _create_direct_chat(self, person: str) -> str:
        encryption = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
        wanted = {
            "preset": "trusted_private_chat",
            "is_direct": True,
            "invite": [person],
            "initial_state": [encryption],
        }
        room = str((await self._client.call("POST", path("createRoom"), wanted))["room_id"])
        self._session.room_changed(room)  # a sync may have seen it half made, with nobody invited
        return room

    async def _perform(
        self, room: str, address: Address, part: Part, repeat: bool, key: str
    ) -> Result:
        is_new_message = part["do"] in ("text", "file")
        if repeat and is_new_message and (sent_id := await self._find_sent(room, key)):
            return Sent(sent_id)
        match part["do"]:
            case "typing":
                await self._set_typing(room, True)
                return Sent()
            case "delete":
                await self._put(path("rooms", room, "redact", part["id"], key), {})
                return Sent()
            case "react":
                await self._react(room, part["id"], part["emoji"], key)
                return Sent()
            case "edit" | "close":
                return await self._edit(room, part, key)
            case "file":
                try:
                    data = await _read_file(part)
                except OSError as error:
                    return Refused(f"{part['name']} cannot be read: {error.strerror}")
                content = await media.upload(self._session, room, part["name"], data)
            case _:
                content = part["content"]
        content = html.append_text(content, REPEAT_MARK) if repeat else content
        event_id = await self._send_message(
            room, content | _relation(address, part.get("reply_to")), key
        )
        await self._follow_up(room, event_id, len(content.get(CHOICES, ())), key)
        return Sent(event_id)

    async def _find_sent(self, room: str, key: str) -> str | None:
        """Return the id of the event that an earlier attempt sent, if the room's history has it.

        This covers the case where the server has forgotten the transaction id.
        """
        event_filter = json.dumps({"senders": [self._session.user]})
        query = {"dir": "b", "limit": str(_READ_BACK), "filter": event_filter}
        events = (await self._client.get(path("rooms", room, "messages"), query))["chunk"]
        matches = (event for event in events if event["content"].get(_TAG) == _tag(key))
        return next((event["event_id"] for event in matches), None)

    async def _edit(self, room: str, part: Part, key: str) -> Result:
        old = await self._session.event(room, part["id"])
        if not old or old["sender"] != self._session.user or "body" not in old["content"]:
            return Refused("there is no such message of the bot's in this chat")
        if part["do"] == "edit" and CHOICES in old["content"]:
            return Refused("a message that offers choices cannot be edited")
        new = part.get("content") or html.append_text(old["content"], f"→ {part['verdict']}")
        new = {name: value for name, value in new.items() if name != "m.relates_to"}
        content = {
            "msgtype": new["msgtype"],
            "body": f"* {new['body'][:200]}",  # for clients that do not support edits
            "m.new_content": new | {"m.mentions": {}},
            "m.relates_to": {"rel_type": "m.replace", "event_id": part["id"]},
        }
        await self._send_message(room, content, key)
        return Sent(part["id"])

    async def _follow_up(self, room: str, event_id: str, choice_count: int, key: str) -> None:
        """Stop typing, and add a reaction for each choice.

        Failures do not affect the sent message.
        """
        with suppress(HomeserverUnreachable, RequestRejected, _OutcomeUnknown):
            if room in self._typing:
                await self._set_typing(room, False)
            has_spare_rate = self._bucket.has(RESERVED_EVENTS + choice_count)
            if choice_count <= _MAX_REACTION_CHOICES and has_spare_rate:
                for number, keycap in enumerate(_KEYCAPS[:choice_count]):
                    await self._react(room, event_id, keycap, f"{key}-{number}")

    async def _set_typing(self, room: str, typing: bool) -> None:
        (self._typing.add if typing else self._typing.discard)(room)
        state = {"typing": typing, "timeout": TYPING_S * 1000}
        await self._client.call("PUT", path("rooms", room, "typing", self._session.user), state)

    async def _react(self, room: str, event_id: str, emoji: str, key: str) -> None:
        relation = {"rel_type": "m.annotation", "event_id": event_id, "key": emoji}
        try:
            await self._put(
                path("rooms", room, "send", "m.reaction", key), {"m.relates_to": relation}
            )
        except RequestRejected as error:
            if error.code != "M_DUPLICATE_ANNOTATION":
                raise

    async def _send_message(self, room: str, content: Json, key: str) -> str:
        # With no m.mentions, the server would take an "@room" in the text for a ping.
        kind, content = await self._session.prepare_message(room, content | {"m.mentions": {}})
        return await self._put(path("rooms", room, "send", kind, key), content | {_TAG: _tag(key)})

    async def _put(self, endpoint: str, content: Json) -> str:
        try:
            answer = await self._client.call("PUT", endpoint, content)
        except HomeserverUnreachable as error:
            if error.may_have_arrived:
                raise _OutcomeUnknown(error.cause) from error
            raise
        self._bucket.spend()
        return str(answer["event_id"])


def _tag(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:20]


async def _read_file(part: Part) -> bytes:
    if "text" in part:
        return str(part["text"]).encode()
    return await asyncio.to_thread(Path(part["path"]).read_bytes)


def _relation(address: Address, reply_to: str | None) -> Json:
    """Return the content fields that place a message in its thread and make it a reply."""
    relation: Json = {}
    if address.topic:
        relation = {"rel_type": "m.thread", "event_id": address.topic}
        relation["is_falling_back"] = not reply_to
    if target := reply_to or address.topic:
        relation["m.in_reply_to"] = {"event_id": target}
    return {"m.relates_to": relation} if relation else {}
