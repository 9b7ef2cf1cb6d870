"""Tries one part once. The outbox's key is the transaction id, so a second try shows nothing."""

import asyncio
import hashlib
import json
from contextlib import suppress
from pathlib import Path

from ...runtime.types.channel import REPEAT_MARK, Part, Refused, Result, Retry, Sent, Unknown
from ...runtime.types.messages import Address
from ...runtime.utils.clock import Clock
from . import html, media
from .addresses import MatrixRooms, Room
from .client import HomeserverUnreachable, Json, RateLimited, Rejected, ServerError, path
from .formatting import CHOICES, RESERVED_EVENTS
from .session import MatrixSession

TYPING_S = 15
_TAG = "lastword.tag"  # outside the encryption, so that any device of the bot's can read it back
_READ_BACK = 200  # of the bot's latest events in a room
_SEEDED = 3  # up to this many choices get a reaction each, to tap
_KEYCAPS = [f"{digit}\ufe0f\u20e3" for digit in range(1, 10)]
BURST, EVERY_S = 10, 5  # Synapse's default, which counts all of an account's rooms together
_OVERDRAWN = 4  # further than a wrong estimate would go


class _InDoubt(Exception):
    """The call that shows the part got no clear answer."""


class TokenBucket:
    """An estimate. It holds back no answer: only the server's own flood wait does."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._left, self._at = float(BURST), clock.now()

    def has(self, events: int) -> bool:
        return self._refilled() >= events

    def spend(self) -> None:
        """For an event that the server has taken. One that allows more is believed."""
        self._left = self._refilled() - 1
        if self._left < -_OVERDRAWN:
            self._left = BURST

    def exhaust(self, wait_s: float) -> None:
        """The event that is due when the wait ends belongs to the answer that met it."""
        self._left, self._at = -min(BURST, wait_s / EVERY_S), self._clock.now()

    def _refilled(self) -> float:
        now = self._clock.now()
        self._left, self._at = min(BURST, self._left + max(0, now - self._at) / EVERY_S), now
        return self._left


class MatrixSender:
    def __init__(self, session: MatrixSession, rooms: MatrixRooms, burst: TokenBucket) -> None:
        self._session = session
        self._api = session.api
        self._rooms = rooms
        self._burst = burst
        self._creating = asyncio.Lock()
        self._typing: set[str] = set()

    async def send(self, address: Address, part: Part, repeat: bool, key: str) -> Result:
        if part["do"] == "nothing":
            return Sent()
        if "needs" in part and not self._burst.has(part["needs"]):
            return Retry("the server's rate is kept for answers")
        try:
            if not (room := await self._room(address)):
                return Refused("the room is not a direct chat any more", unreachable=True)
            return await self._do(room, address, part, repeat, key)
        except _InDoubt as doubt:
            return Unknown(str(doubt), server_error=isinstance(doubt.__cause__, ServerError))
        except RateLimited as error:
            self._burst.exhaust(error.wait_s)
            return Retry(error.cause, error.wait_s)
        except HomeserverUnreachable as error:
            return Retry(error.cause)
        except Rejected as error:
            is_shut_out = error.status == 403 and part["do"] == "text"
            return Refused(error.reason, unreachable=is_shut_out)

    async def _room(self, address: Address) -> str | None:
        """What is meant for one person goes to no room that holds another."""
        rooms, person = self._rooms, self._rooms.person(address.chat)
        if person and (room := rooms.room(address)):
            rooms.note(room, await self._session.room(room))
        if address.chat != person:
            return address.chat if rooms.person(address.chat) == person else None
        if not rooms.room(address):
            async with self._creating:
                if not rooms.room(address):
                    both = Room({each: each for each in (person, self._session.user)})
                    rooms.note(await self._create(person), both)
        return rooms.room(address)

    async def _create(self, person: str) -> str:
        encryption = {"type": "m.room.encryption", "content": {"algorithm": "m.megolm.v1.aes-sha2"}}
        wanted = {
            "preset": "trusted_private_chat",
            "is_direct": True,
            "invite": [person],
            "initial_state": [encryption],
        }
        room = str((await self._api.call("POST", path("createRoom"), wanted))["room_id"])
        self._session.room_changed(room)  # a sync may have seen it half made, with nobody invited
        return room

    async def _do(self, room: str, address: Address, part: Part, repeat: bool, key: str) -> Result:
        if repeat and part["do"] in ("text", "file") and (shown := await self._find(room, key)):
            return Sent(shown)
        match part["do"]:
            case "typing":
                await self._type(room, True)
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
                    data = await _read(part)
                except OSError as error:
                    return Refused(f"{part['name']} cannot be read: {error.strerror}")
                content = await media.upload(self._session, room, part["name"], data)
            case _:
                content = part["content"]
        content = html.with_lines(content, REPEAT_MARK) if repeat else content
        event_id = await self._message(room, content | _placed(address, part.get("reply_to")), key)
        await self._after(room, event_id, len(content.get(CHOICES, ())), key)
        return Sent(event_id)

    async def _find(self, room: str, key: str) -> str | None:
        """Reads the room back, for when the server may have forgotten the transaction id."""
        own = json.dumps({"senders": [self._session.user]})
        query = {"dir": "b", "limit": str(_READ_BACK), "filter": own}
        events = (await self._api.get(path("rooms", room, "messages"), query))["chunk"]
        return next((e["event_id"] for e in events if e["content"].get(_TAG) == _tag(key)), None)

    async def _edit(self, room: str, part: Part, key: str) -> Result:
        old = await self._session.event(room, part["id"])
        if not old or old["sender"] != self._session.user or "body" not in old["content"]:
            return Refused("there is no such message of the bot's in this chat")
        if part["do"] == "edit" and CHOICES in old["content"]:
            return Refused("a message that offers choices cannot be edited")
        new = part.get("content") or html.with_lines(old["content"], f"→ {part['verdict']}")
        new = {name: value for name, value in new.items() if name != "m.relates_to"}
        content = {
            "msgtype": new["msgtype"],
            "body": f"* {new['body'][:200]}",  # for clients that know no edits
            "m.new_content": new | {"m.mentions": {}},
            "m.relates_to": {"rel_type": "m.replace", "event_id": part["id"]},
        }
        await self._message(room, content, key)
        return Sent(part["id"])

    async def _after(self, room: str, event_id: str, options: int, key: str) -> None:
        """Niceties. The message has arrived, whatever becomes of these."""
        with suppress(HomeserverUnreachable, Rejected, _InDoubt):
            if room in self._typing:
                await self._type(room, False)
            if options <= _SEEDED and self._burst.has(RESERVED_EVENTS + options):
                for number, keycap in enumerate(_KEYCAPS[:options]):
                    await self._react(room, event_id, keycap, f"{key}-{number}")

    async def _type(self, room: str, typing: bool) -> None:
        (self._typing.add if typing else self._typing.discard)(room)
        state = {"typing": typing, "timeout": TYPING_S * 1000}
        await self._api.call("PUT", path("rooms", room, "typing", self._session.user), state)

    async def _react(self, room: str, event_id: str, emoji: str, key: str) -> None:
        relation = {"rel_type": "m.annotation", "event_id": event_id, "key": emoji}
        try:
            await self._put(
                path("rooms", room, "send", "m.reaction", key), {"m.relates_to": relation}
            )
        except Rejected as error:
            if error.code != "M_DUPLICATE_ANNOTATION":
                raise

    async def _message(self, room: str, content: Json, key: str) -> str:
        # With no m.mentions, the server would take an "@room" in the text for a ping.
        kind, content = await self._session.sealed(room, content | {"m.mentions": {}})
        return await self._put(path("rooms", room, "send", kind, key), content | {_TAG: _tag(key)})

    async def _put(self, where: str, content: Json) -> str:
        try:
            answer = await self._api.call("PUT", where, content)
        except HomeserverUnreachable as error:
            if error.may_have_arrived:
                raise _InDoubt(error.cause) from error
            raise
        self._burst.spend()
        return str(answer["event_id"])


def _tag(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:20]


async def _read(part: Part) -> bytes:
    if "text" in part:
        return str(part["text"]).encode()
    return await asyncio.to_thread(Path(part["path"]).read_bytes)


def _placed(address: Address, reply_to: str | None) -> Json:
    relation: Json = {}
    if address.topic:
        relation = {"rel_type": "m.thread", "event_id": address.topic}
        relation["is_falling_back"] = not reply_to
    if target := reply_to or address.topic:
        relation["m.in_reply_to"] = {"event_id": target}
    return {"m.relates_to": relation} if relation else {}
