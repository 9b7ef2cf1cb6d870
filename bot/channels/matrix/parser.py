"""Parses the events of Matrix rooms into input for the engine."""

import logging
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from ...runtime.types.channel import Host
from ...runtime.types.chat_syntax import (
    carries_a_message,
    parse_choice_number,
    parse_command,
    unknown_command,
)
from ...runtime.types.messages import Address, Inbound, Kind
from . import media
from .addresses import EVENT_ID, NAME, MatrixRooms
from .client import ACCOUNT_ERRORS, HomeserverUnreachable, Json
from .e2ee import ENCRYPTED
from .formatting import CHOICES, TRANSIENT
from .session import MatrixSession

log = logging.getLogger(__name__)

UNDECRYPTABLE = (
    "[This message could not be decrypted: its key never reached the bot. Say so, and ask for it "
    "again. If that fails too, /discardsession in Element makes a new key.]"
)
MESSAGES = ("m.room.message", "m.sticker", ENCRYPTED)
GATHER_S = 1.0  # clients send each file of a batch as a message of its own
_OPEN_CHOICES_MEMO = "matrix:open"  # by conversation: the message that a bare number answers
_PREFIXES = "!/"  # the characters that can start a command
_QUOTED = re.compile(r"\A> (?:\* )?<@.*\n(?:>.*\n)*\n")  # what older clients put before a reply

_Fetch = Callable[[str], Awaitable[Json | None]]  # returns an event of the room by its id


class EventParser:
    """Turns events into messages, commands and presses, and tracks which choices are open."""

    def __init__(self, session: MatrixSession, rooms: MatrixRooms, host: Host) -> None:
        self._session = session
        self._rooms = rooms
        self._host = host
        self._me = session.user
        self._open_choices: dict[str, str] = {}

    def rewind(self) -> None:
        """Reset the open choices to their state at the stored sync token.

        Otherwise a number that is parsed a second time could answer a later question.
        """
        self._open_choices = dict(self._host.memos.get(_OPEN_CHOICES_MEMO) or {})

    def save(self) -> None:
        """Store the open choices. Call this in the same commit as the new sync token."""
        if self._open_choices != (self._host.memos.get(_OPEN_CHOICES_MEMO) or {}):
            self._host.memos.set(_OPEN_CHOICES_MEMO, dict(self._open_choices))

    async def parse(self, room: str, event: Json, *, late: bool, last_try: bool) -> Inbound | None:
        """Return the input in an event, or None if the event is not input for the bot.

        `event` is decrypted, unless its key never arrived. `late` means that it is being processed
        out of order. If the server fails to supply an event that this one refers to, the error is
        raised, except on the `last_try`, when that event is treated as deleted.
        """
        fetch = partial(self._fetch, room, last_try=last_try)
        content, sender = event["content"], event["sender"]
        relation = _dict_field(content, "m.relates_to")
        if sender == self._me:
            if not late:
                self._track_choices(room, event)
            return None
        if not self._rooms.allows_sender(sender, room):
            return None
        if relation.get("rel_type") == "m.annotation":
            return await self._parse_reaction(room, event, fetch)
        if event["type"] not in MESSAGES or not content or content.get("msgtype") == "m.notice":
            return None  # not a message (calls are encrypted too), deleted, or from another bot
        if relation.get("rel_type") != "m.replace":
            return await self._parse_message(room, event, event, fetch, late=late)
        original = await fetch(str(relation.get("event_id")))
        if not original or original["sender"] != sender:
            return None
        return await self._parse_message(room, event, original, fetch, late=late)

    async def _parse_message(
        self, room: str, event: Json, original: Json, fetch: _Fetch, *, late: bool
    ) -> Inbound | None:
        """Return a message as a command, a numbered choice or text, if it is meant for the bot.

        `original` is the message that `event` edits, or `event` itself if it is not an edit.
        """
        edited = _dict_field(event["content"], "m.relates_to").get("rel_type") == "m.replace"
        content = _dict_field(event["content"], "m.new_content") if edited else event["content"]
        files = () if edited else media.attachments(room, event)
        text = _text(content)
        body, is_mentioned = await self._strip_mention(room, text, content)
        is_new_text = not (files or edited)  # only such a message can be a choice

        command = None if edited else self._command(body)
        if files and not carries_a_message(command):
            command = None
        if command:
            command = await self._preprocess_command(room, event["sender"], command)
        inbound = await self._base_inbound(room, event, original)
        if not inbound:
            return None
        target = _reply_target(original)
        if command and not carries_a_message(command):
            meta = {**inbound.meta, **({"reply_to": target} if target else {})}  # for /why
            return replace(inbound, kind=Kind.COMMAND, text=command, meta=meta)
        if event["type"] == ENCRYPTED:
            return replace(inbound, text=UNDECRYPTABLE)

        replied = await fetch(target) if target else None
        number = parse_choice_number(body) if is_new_text else None
        if number:
            question = replied if target or late else await self._open_question(room, event, fetch)
            press = await self._parse_choice(room, event, question, number) if question else None
            if press:
                return press

        if edited and self._command(body):
            return None
        if not (
            command or is_mentioned or await self._needs_no_mention(room, inbound, replied, fetch)
        ):
            return None
        if replied:
            inbound = self._with_quote(room, inbound, replied)
        return replace(
            inbound,
            kind=Kind.COMMAND if command else Kind.MESSAGE,
            text=command or body or text,
            edited=edited,
            formatted="formatted_body" in content,
            unknown_command=unknown_command(body, self._host.commands, _PREFIXES),
            attachments=files + inbound.attachments,
            gather_s=GATHER_S if files else 0,
            meta={**inbound.meta, **({"edited": "true"} if edited else {})},
        )

    async def _needs_no_mention(
        self, room: str, inbound: Inbound, replied: Json | None, fetch: _Fetch
    ) -> bool:
        """Return whether a message replies to the bot, or is in a direct chat or a bot's thread."""
        if (replied and replied["sender"] == self._me) or self._rooms.direct_user(room):
            return True
        return await self._in_bot_thread(inbound, fetch)

    def _with_quote(self, room: str, inbound: Inbound, replied: Json) -> Inbound:
        """Add the text of the message that is replied to, and its files unless the bot sent it."""
        files = media.attachments(room, replied) if replied["sender"] != self._me else ()
        meta = {**inbound.meta, "reply_to": replied["event_id"]}
        quote = _text(replied["content"])
        return replace(inbound, quote=quote or None, meta=meta, attachments=files)

    async def _base_inbound(self, room: str, event: Json, subject: Json) -> Inbound | None:
        """Return input with the sender and address filled in, or None if the room is not allowed.

        The message id and the thread are taken from `subject`.
        """
        sender, state = event["sender"], await self._session.room(room)
        self._rooms.update(room, state)
        if not (address := self._rooms.resolve(_address(room, subject))):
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
            message_id=subject["event_id"],
            addressed=True,
            meta={"sender_id": sender, **({"chat_title": state.name} if state.name else {})},
        )

    def _command(self, body: str) -> str | None:
        return parse_command(body, self._host.commands, _PREFIXES)

    async def _preprocess_command(self, room: str, sender: str, command: str) -> str:
        """Apply an invitation code or an owner's !allow, before the room is authorized."""
        state = await self._session.room(room)
        self._rooms.update(room, state)
        where, name = Address(NAME, room), state.members.get(sender, sender)
        private = bool(self._rooms.direct_user(room))
        return self._host.door.preprocess_command(
            command, where, f"{NAME}:{sender}", name, private=private
        )

    async def _strip_mention(self, room: str, text: str, content: Json) -> tuple[str, bool]:
        """Return the text without the bot's mention, and whether the bot was mentioned."""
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
            log.warning("Continuing without the event %s in %s. %s", event_id, room, error)
            return None

    async def _in_bot_thread(self, inbound: Inbound, fetch: _Fetch) -> bool:
        """Return whether the input is in a thread that starts with one of the bot's messages."""
        topic = inbound.conversation.topic
        root = await fetch(topic) if topic else None
        return bool(root and root["sender"] == self._me)

    # Choices

    def _track_choices(self, room: str, event: Json) -> None:
        """Update the open choices from one of the bot's own events.

        The server returns these events in the order in which people see them.
        """
        content, conversation = event["content"], str(_address(room, event))
        relation = _dict_field(content, "m.relates_to")
        if relation.get("rel_type") == "m.replace":
            self._open_choices = {
                address: event_id
                for address, event_id in self._open_choices.items()
                if event_id != relation["event_id"]
            }
        elif CHOICES in content:
            self._open_choices[conversation] = event["event_id"]
        elif "body" in content and TRANSIENT not in content:
            self._open_choices.pop(conversation, None)
            # A reminder to answer is a reply to the question, and so keeps that open.
            if "m.in_reply_to" in relation and not relation.get("is_falling_back"):
                self._open_choices[conversation] = relation["m.in_reply_to"]["event_id"]

    async def _open_question(self, room: str, event: Json, fetch: _Fetch) -> Json | None:
        """Return the bot's message that a bare number in this conversation would answer."""
        question_id = self._open_choices.get(str(_address(room, event)))
        return await fetch(question_id) if question_id else None

    async def _parse_reaction(self, room: str, event: Json, fetch: _Fetch) -> Inbound | None:
        relation = event["content"]["m.relates_to"]
        if not (number := parse_choice_number(str(relation.get("key")))):
            return None
        question = await fetch(str(relation.get("event_id")))
        return await self._parse_choice(room, event, question, number) if question else None

    async def _parse_choice(
        self, room: str, event: Json, question: Json, number: int
    ) -> Inbound | None:
        """Return a button press if `number` is one of the choices that `question` offers."""
        offered = question["content"].get(CHOICES, ()) if question["sender"] == self._me else ()
        data = str(offered[number - 1]) if number <= len(offered) else None
        if not (data and (inbound := await self._base_inbound(room, event, question))):
            return None
        return replace(inbound, kind=Kind.PRESS, text=data, press_id=question["event_id"])


def _text(content: Json) -> str:
    """Return a message's text, without the quoted reply that older clients put first.

    A file's body counts as a caption only if the file has a separate, different name.
    """
    body = _QUOTED.sub("", str(content.get("body", "")))
    if ("url" in content or "file" in content) and content.get("filename", body) == body:
        return ""
    return f"{body}\n{content['geo_uri']}" if "geo_uri" in content else body


def _reply_target(event: Json) -> str | None:
    """Return the id of the event that this one replies to.

    The first message of a thread counts as a reply to the thread's root.
    """
    relation = _dict_field(event["content"], "m.relates_to")
    target = _dict_field(relation, "m.in_reply_to").get("event_id")
    if not target or (relation.get("is_falling_back") and target != relation.get("event_id")):
        return None
    return str(target)


def _address(room: str, event: Json) -> Address:
    relation = _dict_field(event["content"], "m.relates_to")
    root = str(relation.get("event_id")) if relation.get("rel_type") == "m.thread" else ""
    return Address(NAME, room, root if EVENT_ID.fullmatch(root) else None)


def _dict_field(content: Json, name: str) -> Json:
    """Return a field if it is an object, or else {}. The server does not validate event content."""
    return value if isinstance(value := content.get(name), dict) else {}


def _mentions(user: str, text: str, content: Json) -> bool:
    mentions = content.get("m.mentions")
    listed = mentions.get("user_ids") if isinstance(mentions, dict) else None
    if isinstance(listed, list) and user in listed:
        return True
    written = f"{text} {content.get('formatted_body', '')}"
    return bool(re.search(rf"{_id_pattern(user)}(?![\w-]|\.\w)", written))


def _without_leading_mention(text: str, user: str, name: str) -> str:
    """Remove a mention from the start of the text.

    Element X writes a Markdown link, and other clients write the id or the display name.
    """
    plain = rf"(?:{re.escape(user)}|@?{re.escape(name)})(?:[:,]?\s+|[:,](?=!))"
    return re.sub(rf"\A\s*(?:{_link_pattern(user)}[:,]?\s*|{plain})", "", text)


def _without_trailing_mention(text: str, user: str, name: str, content: Json) -> str:
    """Remove a mention from the end of a command.

    The display name is removed only if it is a link, since it could be the command's argument.
    """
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
