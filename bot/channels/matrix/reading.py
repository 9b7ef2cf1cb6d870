"""Turns a room's events into input."""

import logging
import re
from dataclasses import replace

from runtime.protocols.channel import Host
from runtime.protocols.messages import Address, Inbound, Kind

from . import choices, media
from .api import Json
from .keys import ENCRYPTED
from .rooms import EVENT_ID, NAME, Rooms
from .session import Session

log = logging.getLogger(__name__)

UNDECRYPTABLE = (
    "[This message could not be decrypted: its key never reached the bot. Say so, and ask for it "
    "again. If that fails too, /discardsession in Element makes a new key.]"
)
GATHER_S = 1.0  # clients send each file of a batch as a message of its own
_OPEN = "matrix:open:"  # memos: the message whose choices a bare number answers
_COMMAND = re.compile(r"[!/](\w+)(?:\s+(.*))?", re.DOTALL)
_QUOTED = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*\n")  # what older clients put before a reply


class Reader:
    def __init__(self, session: Session, rooms: Rooms, host: Host) -> None:
        self._session = session
        self._rooms = rooms
        self._host = host
        self._me = session.user

    async def read(self, room: str, event: Json) -> Inbound | None:
        """`event` is decrypted, unless its key never came."""
        content, sender = event["content"], event["sender"]
        relation = _object(content, "m.relates_to")
        if sender == self._me:
            self._note_own(room, event)
            return None
        if relation.get("rel_type") == "m.annotation":
            return await self._reaction(room, event)
        if event["type"] == "m.reaction" or not content or content.get("msgtype") == "m.notice":
            return None  # deleted, or another bot's
        original = event
        if edited := relation.get("rel_type") == "m.replace":
            found = await self._session.event(room, str(relation.get("event_id")))
            if not found or found["sender"] != sender:
                return None
            original, content = found, _object(content, "m.new_content")
        if not (inbound := await self._envelope(room, event, original)):
            return None
        if event["type"] == ENCRYPTED:
            return replace(inbound, text=UNDECRYPTABLE)
        files = () if edited else media.attachments(room, event)
        text = _QUOTED.sub("", str(content.get("body", "")))
        if files and text == files[0].name:
            text = ""
        if "geo_uri" in content:
            text += f"\n{content['geo_uri']}"
        words, named = await self._without_my_name(room, text, content)
        replied = await self._replied(room, original)
        to_me = named or bool(replied and replied["sender"] == self._me)
        if not files and (command := self._command(words)):
            return None if edited else replace(inbound, kind=Kind.COMMAND, text=command)
        if not (files or edited) and (press := await self._typed(room, inbound, words, replied)):
            return press
        if not (to_me or self._rooms.person(room) or await self._in_my_thread(room, inbound)):
            return None
        if replied:
            quoted = media.attachments(room, replied) if replied["sender"] != self._me else ()
            quote = _QUOTED.sub("", str(replied["content"].get("body", "")))
            meta = {**inbound.meta, "reply_to": replied["event_id"]}
            inbound = replace(inbound, quote=quote or None, meta=meta, attachments=quoted)
        return replace(
            inbound,
            text=words or text,
            edited=edited,
            attachments=files + inbound.attachments,
            gather_s=GATHER_S if files else 0,
            meta={**inbound.meta, **({"edited": "true"} if edited else {})},
        )

    async def _envelope(self, room: str, event: Json, about: Json) -> Inbound | None:
        """None unless the sender and the room are allowed. `about` says in which thread it is."""
        sender, state = event["sender"], await self._session.room(room)
        if not self._rooms.allows_person(sender):
            return None
        self._rooms.note(room, state.members)
        if not (address := self._rooms.resolve(_address(room, about))):
            log.info("Ignored a message in %s. To allow it, add it to matrix.allow_rooms.", room)
            return None
        return Inbound(
            key=f"{NAME} {event['event_id']}",
            conversation=address,
            source=NAME,
            kind=Kind.MESSAGE,
            text="",
            sender=state.members.get(sender, sender),
            person=f"{NAME}:{sender}",
            message_id=about["event_id"],
            addressed=True,
            meta={"room": state.name} if state.name else {},
        )

    def _command(self, words: str) -> str | None:
        found = _COMMAND.fullmatch(words.strip())
        if not found or found[1].lower() not in self._host.commands:
            return None
        return f"{found[1].lower()} {found[2] or ''}".strip()

    async def _without_my_name(self, room: str, text: str, content: Json) -> tuple[str, bool]:
        """Also says whether the bot is mentioned."""
        mentioned = _object(content, "m.mentions").get("user_ids")
        named = isinstance(mentioned, list) and self._me in mentioned
        written = f"{text} {content.get('formatted_body', '')}"
        named |= bool(re.search(rf"{re.escape(self._me)}(?![\w-]|\.\w)", written))
        if named:
            name = (await self._session.room(room)).members.get(self._me, self._me)
            text = re.sub(rf"\A(?:{re.escape(self._me)}|@?{re.escape(name)})[:,]?\s+", "", text)
        return text, named

    async def _replied(self, room: str, event: Json) -> Json | None:
        relation = _object(event["content"], "m.relates_to")
        target = _object(relation, "m.in_reply_to").get("event_id")
        if not target or relation.get("is_falling_back"):
            return None
        return await self._session.event(room, str(target))

    async def _in_my_thread(self, room: str, inbound: Inbound) -> bool:
        """A thread on one of the bot's messages is all replies to the bot."""
        topic = inbound.conversation.topic
        root = await self._session.event(room, topic) if topic else None
        return bool(root and root["sender"] == self._me)

    # Choices

    def _note_own(self, room: str, event: Json) -> None:
        """The bot's own messages come back in the order in which people see them."""
        content, memos = event["content"], self._host.memos
        relation = _object(content, "m.relates_to")
        if relation.get("rel_type") == "m.replace":
            for place, message in memos.under(_OPEN).items():
                if message == relation["event_id"]:
                    memos.set(_OPEN + place, None)
        elif "body" in content and choices.PASSING not in content:
            # A reminder to answer is a reply to the question, and so keeps that open.
            replied = None if relation.get("is_falling_back") else relation.get("m.in_reply_to")
            opened = event if choices.CHOICES in content else replied
            key, message = f"{_OPEN}{_address(room, event)}", opened and opened["event_id"]
            if memos.get(key) != message:
                memos.set(key, message)

    async def _typed(
        self, room: str, inbound: Inbound, words: str, replied: Json | None
    ) -> Inbound | None:
        if not (number := choices.number(words)):
            return None
        opened = self._host.memos.get(_OPEN + str(Address(NAME, room, inbound.conversation.topic)))
        message = replied or (opened and await self._session.event(room, opened))
        return self._press(inbound, inbound.message_id, message, number) if message else None

    async def _reaction(self, room: str, event: Json) -> Inbound | None:
        relation = event["content"]["m.relates_to"]
        number = choices.number(str(relation.get("key")))
        message = number and await self._session.event(room, str(relation.get("event_id")))
        if not (number and message and (inbound := await self._envelope(room, event, message))):
            return None
        return self._press(inbound, message["event_id"], message, number)

    def _press(
        self, inbound: Inbound, press_id: str | None, message: Json, number: int
    ) -> Inbound | None:
        if message["sender"] != self._me or not (data := choices.chosen(message, number)):
            return None
        holder = message["event_id"]
        return replace(inbound, kind=Kind.PRESS, text=data, message_id=holder, press_id=press_id)


def _address(room: str, event: Json) -> Address:
    relation = _object(event["content"], "m.relates_to")
    root = str(relation.get("event_id")) if relation.get("rel_type") == "m.thread" else ""
    return Address(NAME, room, root if EVENT_ID.fullmatch(root) else None)


def _object(content: Json, name: str) -> Json:
    """The server does not check what people's clients put in an event."""
    return value if isinstance(value := content.get(name), dict) else {}
