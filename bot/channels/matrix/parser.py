"""Turns a room's events into input."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from ...runtime.types.channel import Host
from ...runtime.types.chat_syntax import parse_choice_number, parse_command, unknown_command
from ...runtime.types.messages import Address, Inbound, Kind
from . import media
from .addresses import EVENT_ID, NAME, MatrixRooms
from .client import ACCOUNT_ERRORS, HomeserverUnreachable, Json
from .e2ee import ENCRYPTED
from .formatting import CHOICES, PASSING
from .session import MatrixSession

log = logging.getLogger(__name__)

UNDECRYPTABLE = (
    "[This message could not be decrypted: its key never reached the bot. Say so, and ask for it "
    "again. If that fails too, /discardsession in Element makes a new key.]"
)
MESSAGES = ("m.room.message", "m.sticker", ENCRYPTED)
GATHER_S = 1.0  # clients send each file of a batch as a message of its own
_OPEN = "matrix:open"  # a memo: in each place, the message whose choices a bare number answers
_PREFIXES = "!/"  # of commands
_QUOTED = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*\n")  # what older clients put before a reply

_Fetch = Callable[[str], Awaitable[Json | None]]  # gives an event of the room, by its id


class EventParser:
    def __init__(self, session: MatrixSession, rooms: MatrixRooms, host: Host) -> None:
        self._session = session
        self._rooms = rooms
        self._host = host
        self._me = session.user
        self._open: dict[str, str] = {}

    def rewind(self) -> None:
        """To the sync token. A number that is read again must not answer a later question."""
        self._open = dict(self._host.memos.get(_OPEN) or {})

    def keep(self) -> None:
        """With the new token."""
        if self._open != (self._host.memos.get(_OPEN) or {}):
            self._host.memos.set(_OPEN, dict(self._open))

    async def read(self, room: str, event: Json, *, late: bool, last_try: bool) -> Inbound | None:
        """`event` is decrypted, unless its key never came. If `late`, it is out of its order.

        On the `last_try`, an event that it refers to and that the server fails to give counts as
        gone. Before that, the failure is raised.
        """
        fetch = partial(self._fetch, room, last_try=last_try)
        content, sender = event["content"], event["sender"]
        relation = _object(content, "m.relates_to")
        if sender == self._me:
            if not late:
                self._note_own(room, event)
            return None
        if not self._rooms.allows_person(sender):
            return None
        if relation.get("rel_type") == "m.annotation":
            return await self._reaction(room, event, fetch)
        if event["type"] not in MESSAGES or not content or content.get("msgtype") == "m.notice":
            return None  # a call or the like, which is encrypted too; deleted; or another bot's
        original = event
        if edited := relation.get("rel_type") == "m.replace":
            found = await fetch(str(relation.get("event_id")))
            if not found or found["sender"] != sender:
                return None
            original, content = found, _object(content, "m.new_content")
        files = () if edited else media.attachments(room, event)
        text = _text(content)
        words, named = await self._without_my_name(room, text, content)
        if command := None if files or edited else self._command(words):
            command = await self._knock(room, sender, command)
        if not (inbound := await self._envelope(room, event, original)):
            return None
        if command:
            return replace(inbound, kind=Kind.COMMAND, text=command)
        if event["type"] == ENCRYPTED:
            return replace(inbound, text=UNDECRYPTABLE)
        target = _reply_target(original)
        replied = await fetch(target) if target else None
        to_me = named or bool(replied and replied["sender"] == self._me)
        if number := None if files or edited else parse_choice_number(words):
            asked = replied if target or late else await self._open_in(room, event, fetch)
            if asked and (press := await self._press(room, event, asked, number)):
                return press
        if edited and self._command(words):
            return None
        if not (to_me or self._rooms.person(room) or await self._in_my_thread(inbound, fetch)):
            return None
        if replied:
            quoted = media.attachments(room, replied) if replied["sender"] != self._me else ()
            quote = _text(replied["content"])
            meta = {**inbound.meta, "reply_to": replied["event_id"]}
            inbound = replace(inbound, quote=quote or None, meta=meta, attachments=quoted)
        return replace(
            inbound,
            text=words or text,
            edited=edited,
            unknown_command=unknown_command(words, self._host.commands, _PREFIXES),
            attachments=files + inbound.attachments,
            gather_s=GATHER_S if files else 0,
            meta={**inbound.meta, **({"edited": "true"} if edited else {})},
        )

    async def _envelope(self, room: str, event: Json, about: Json) -> Inbound | None:
        """None unless the room is allowed. `about` says in which thread it is."""
        sender, state = event["sender"], await self._session.room(room)
        self._rooms.note(room, state)
        if not (address := self._rooms.resolve(_address(room, about))):
            log.info("Ignored a message in %s. Send !allow there, or list it in allow_rooms.", room)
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
            meta={"sender_id": sender, **({"chat_title": state.name} if state.name else {})},
        )

    def _command(self, words: str) -> str | None:
        return parse_command(words, self._host.commands, _PREFIXES)

    async def _knock(self, room: str, sender: str, command: str) -> str:
        state = await self._session.room(room)
        self._rooms.note(room, state)
        where, name = Address(NAME, room), state.members.get(sender, sender)
        private = bool(self._rooms.person(room))
        return self._host.door.preprocess_command(
            command, where, f"{NAME}:{sender}", name, private=private
        )

    async def _without_my_name(self, room: str, text: str, content: Json) -> tuple[str, bool]:
        """Also says whether the bot is mentioned."""
        if not _mentions(self._me, text, content):
            return text, False
        name = (await self._session.room(room)).members.get(self._me, self._me)
        text = _without_leading_mention(text, self._me, name)
        if self._command(text):
            text = _without_trailing_mention(text, self._me, name, content)
        return text, True

    async def _fetch(self, room: str, event_id: str, *, last_try: bool) -> Json | None:
        try:
            return await self._session.event(room, event_id)
        except ACCOUNT_ERRORS:
            raise
        except Exception as error:  # a malformed event must not cost the message that quotes it
            if isinstance(error, HomeserverUnreachable) and not last_try:
                raise
            log.warning("Going on without the event %s in %s. %s", event_id, room, error)
            return None

    async def _in_my_thread(self, inbound: Inbound, fetch: _Fetch) -> bool:
        """A thread on one of the bot's messages is all replies to the bot."""
        topic = inbound.conversation.topic
        root = await fetch(topic) if topic else None
        return bool(root and root["sender"] == self._me)

    # Choices

    def _note_own(self, room: str, event: Json) -> None:
        """The bot's own messages come back in the order in which people see them."""
        content, place = event["content"], str(_address(room, event))
        relation = _object(content, "m.relates_to")
        if relation.get("rel_type") == "m.replace":
            self._open = {at: id for at, id in self._open.items() if id != relation["event_id"]}
        elif CHOICES in content:
            self._open[place] = event["event_id"]
        elif "body" in content and PASSING not in content:
            self._open.pop(place, None)
            # A reminder to answer is a reply to the question, and so keeps that open.
            if "m.in_reply_to" in relation and not relation.get("is_falling_back"):
                self._open[place] = relation["m.in_reply_to"]["event_id"]

    async def _open_in(self, room: str, event: Json, fetch: _Fetch) -> Json | None:
        opened = self._open.get(str(_address(room, event)))
        return await fetch(opened) if opened else None

    async def _reaction(self, room: str, event: Json, fetch: _Fetch) -> Inbound | None:
        relation = event["content"]["m.relates_to"]
        if not (number := parse_choice_number(str(relation.get("key")))):
            return None
        asked = await fetch(str(relation.get("event_id")))
        return await self._press(room, event, asked, number) if asked else None

    async def _press(self, room: str, event: Json, asked: Json, number: int) -> Inbound | None:
        offered = asked["content"].get(CHOICES, ()) if asked["sender"] == self._me else ()
        data = str(offered[number - 1]) if number <= len(offered) else None
        if not (data and (inbound := await self._envelope(room, event, asked))):
            return None
        return replace(inbound, kind=Kind.PRESS, text=data, press_id=asked["event_id"])


def _text(content: Json) -> str:
    """A file's body is its caption only if the file's name is given apart, and differs."""
    body = _QUOTED.sub("", str(content.get("body", "")))
    if ("url" in content or "file" in content) and content.get("filename", body) == body:
        return ""
    return f"{body}\n{content['geo_uri']}" if "geo_uri" in content else body


def _reply_target(event: Json) -> str | None:
    """The first message of a thread counts as a reply to its root."""
    relation = _object(event["content"], "m.relates_to")
    target = _object(relation, "m.in_reply_to").get("event_id")
    if not target or (relation.get("is_falling_back") and target != relation.get("event_id")):
        return None
    return str(target)


def _address(room: str, event: Json) -> Address:
    relation = _object(event["content"], "m.relates_to")
    root = str(relation.get("event_id")) if relation.get("rel_type") == "m.thread" else ""
    return Address(NAME, room, root if EVENT_ID.fullmatch(root) else None)


def _object(content: Json, name: str) -> Json:
    """The server does not check what people's clients put in an event."""
    return value if isinstance(value := content.get(name), dict) else {}


def _mentions(user: str, text: str, content: Json) -> bool:
    """Return whether the message mentions the user."""
    mentions = content.get("m.mentions")
    listed = mentions.get("user_ids") if isinstance(mentions, dict) else None
    if isinstance(listed, list) and user in listed:
        return True
    written = f"{text} {content.get('formatted_body', '')}"
    return bool(re.search(rf"{_id_pattern(user)}(?![\w-]|\.\w)", written))


def _without_leading_mention(text: str, user: str, name: str) -> str:
    """Element X writes a Markdown link, and other clients the id or the display name."""
    plain = rf"(?:{re.escape(user)}|@?{re.escape(name)})(?:[:,]?\s+|[:,](?=!))"
    return re.sub(rf"\A\s*(?:{_link_pattern(user)}[:,]?\s*|{plain})", "", text)


def _without_trailing_mention(text: str, user: str, name: str, content: Json) -> str:
    """The display name counts only as a link, since it may be a command's argument."""
    forms = [_link_pattern(user), re.escape(user)]
    if str(content.get("formatted_body")).rstrip().endswith(f"{name}</a>"):
        forms.append(f"@?{re.escape(name)}")
    return re.sub(rf"\s(?:{'|'.join(forms)})\Z", "", text.rstrip())


def _link_pattern(user: str) -> str:
    return (
        rf"\[(?:\\.|[^\]\\\n]){{0,300}}\]\(https://matrix\.to/#/{_id_pattern(user)}(?:\?[^\s)]*)?\)"
    )


def _id_pattern(user: str) -> str:
    """Return a pattern for the id, of which a link may percent-encode any character."""
    return "".join(f"(?:{re.escape(char)}|(?i:%{ord(char):02x}))" for char in user)
