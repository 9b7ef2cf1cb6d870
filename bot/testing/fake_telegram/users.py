"""Simulates Telegram users, who post messages, press buttons and read the bot's replies."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from ...runtime.utils.clock import Clock
from ..sync import PATIENCE_S
from .methods import ApiMethods, Press
from .state import File, Message, Room
from .updates import UpdateQueue
from .validation import Json, units

T = TypeVar("T")

_ENTITY = re.compile(r"(?<![\w/@])(?:(?P<bot_command>/\w+(?:@\w+)?)(?![\w/])|(?P<mention>@\w{4,}))")


class TelegramServer(Protocol):
    """The part of `FakeTelegram` that a `Person` uses."""

    clock: Clock
    rooms: dict[int, Room]
    methods: ApiMethods
    updates: UpdateQueue
    username: str
    privacy_mode: bool

    @property
    def me(self) -> Json: ...
    async def until(self, condition: Callable[[], T | None], timeout: float | None) -> T: ...


class Person:
    """One user in one conversation: their private chat, a group, or a topic."""

    def __init__(
        self, telegram: TelegramServer, user: Json, room: Room, topic: int | None = None
    ) -> None:
        self.telegram = telegram
        self.user = user
        self.topic = topic
        self._room = room
        self._last_read = (room, room.last_id)

    @property
    def id(self) -> int:
        return int(self.user["id"])

    @property
    def room(self) -> Room:
        """Return the user's chat, following a group that has been upgraded to a supergroup."""
        return self.telegram.rooms[self._room.upgraded_to or self._room.id]

    @property
    def address(self) -> str:
        return f"telegram:{self.room.id}" + (f"/{self.topic}" if self.topic else "")

    @property
    def messages(self) -> list[Message]:
        """Return the bot's messages now visible in this conversation, except its status message."""
        return [message for message in self._shown() if not message.is_status]

    @property
    def texts(self) -> list[str]:
        return [message.text for message in self.messages]

    @property
    def status(self) -> Message | None:
        return next((message for message in self._shown() if message.is_status), None)

    async def receives(self, text: str = "", timeout: float | None = PATIENCE_S) -> Message:
        """Wait for the bot's next message that contains `text`, and return it.

        Each call continues after the message that the previous call returned.
        """

        def unread() -> Message | None:
            room, read = self._last_read
            for message in self._shown(after=read if room is self.room else 0):
                if text in message.text and not message.is_status:
                    self._last_read = (message.room, message.id)
                    return message
            return None

        try:
            return await self.telegram.until(unread, timeout)
        except TimeoutError:
            raise AssertionError(
                f"No message with {text!r} came in {timeout:g} s. The chat shows {self.texts}."
            ) from None

    def post(
        self,
        text: str = "",
        *,
        photo: bytes | None = None,
        file: tuple[str, bytes] | None = None,
        voice: bytes | str | None = None,
        reply_to: Message | None = None,
        **fields: Any,
    ) -> Message:
        """Send a message without waiting. `fields` are added to the Bot API's `Message` object."""
        message = self.room.add(self.user, self.telegram.clock.now())
        message.text, message.entities, message.topic = text, _entities(text), self.topic
        message.reply_to = reply_to.id if reply_to else None
        if photo is not None:
            self.telegram.methods.attach(message, File("photo", "photo.jpg", photo))
        elif file is not None:
            self.telegram.methods.attach(message, File("document", *file))
        elif voice is not None:
            audio = voice.encode() if isinstance(voice, str) else voice
            self.telegram.methods.attach(message, File("voice", "voice.oga", audio))
        message.extra |= fields
        self._push_update("message", message)
        return message

    def edit(self, message: Message, text: str) -> None:
        message.earlier.append(message.text)
        message.text, message.entities = text, _entities(text)
        message.extra.pop("entities", None)
        message.extra["edit_date"] = int(self.telegram.clock.now())
        self._push_update("edited_message", message)

    def delete(self, message: Message) -> None:
        """Delete a message. As in Telegram, the bot gets no update."""
        message.deleted = True

    def new_topic(self, name: str | None = None) -> "Person":
        """Create a topic, and return this user in it. With no name, Telegram picks one."""
        room, topic = self.room, max(2, self.room.last_id + 1)
        fields = {"name": name} if name else {"name": "New Chat", "is_name_implicit": True}
        created = room.add_topic(topic, self.user, self.telegram.clock.now(), **fields)
        self.telegram.updates.push({"message": created.to_json(nested=True)}, room.id)
        return Person(self.telegram, self.user, room, topic)

    def rename_topic(self, name: str) -> None:
        assert self.topic
        self.room.topic_names[self.topic] = name
        self.post(forum_topic_edited={"name": name})

    def tap(self, label: str, on: Message | None = None, *, data: str | None = None) -> Press:
        """Press the newest button with this label, without waiting.

        `data` overrides the callback data, to simulate a client that shows an outdated keyboard.
        """
        on = on or self.with_button(label)
        if on is None or (data is None and label not in on.buttons):
            raise AssertionError(f"No button says {label!r}. The chat shows {self.texts}.")
        presses = self.telegram.methods.presses
        press = Press(str(len(presses) + 1))
        presses[press.id] = press
        query = {
            "id": press.id,
            "from": self.user,
            "chat_instance": str(on.room.id),
            "message": on.to_json(),
            "data": on.buttons[label] if data is None else data,
        }
        self.telegram.updates.push({"callback_query": query}, on.room.id)
        return press

    def with_button(self, label: str) -> Message | None:
        """Return the bot's newest message that has a button with this label, if any."""
        return next((m for m in reversed([*self._shown()]) if label in m.buttons), None)

    def block(self) -> None:
        """Block the bot or, in a group, remove it."""
        self.room.forbidden = (
            "bot was blocked by the user"
            if self.room.type == "private"
            else f"bot was kicked from the {self.room.type} chat"
        )
        self._push_membership_change("member", "kicked")

    def unblock(self) -> None:
        self.room.forbidden = None
        self._push_membership_change("kicked", "member")

    def _shown(self, after: int = 0) -> Iterator[Message]:
        room = self.room
        for number in range(after + 1, room.last_id + 1):
            if (message := room.find(number)) and message.from_bot and message.topic == self.topic:
                yield message

    def _push_update(self, kind: str, message: Message) -> None:
        if (
            self.room.type == "private"
            or not self.telegram.privacy_mode
            or self._is_for_bot(message)
        ):
            self.telegram.updates.push({kind: message.to_json()}, self.room.id)

    def _is_for_bot(self, message: Message) -> bool:
        """Return whether privacy mode lets a message reach the bot. A plain mention does not."""
        if command := re.match(r"/\w+(?:@(\w+))?", message.text):
            bot_has_spoken = any(earlier.from_bot for earlier in self.room.messages.values())
            return command[1] == self.telegram.username if command[1] else bot_has_spoken
        target = self.room.messages.get(message.reply_to or 0)
        return bool(target and target.from_bot)

    def _push_membership_change(self, old: str, new: str) -> None:
        member = {"user": self.telegram.me, "until_date": 0}
        change = {
            "chat": self.room.to_json(),
            "from": self.user,
            "date": int(self.telegram.clock.now()),
            "old_chat_member": member | {"status": old},
            "new_chat_member": member | {"status": new},
        }
        self.telegram.updates.push({"my_chat_member": change}, self.room.id)


def _entities(text: str) -> list[Json]:
    return [
        {"type": found.lastgroup, "offset": units(text[: found.start()]), "length": units(found[0])}
        for found in _ENTITY.finditer(text)
    ]


def picture(width: int = 8, height: int = 8) -> bytes:
    """Return a black PNG image, to send as a photo in a test."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(bytes((width + 1) * height))
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")
