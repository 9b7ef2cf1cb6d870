"""Defines the chats, messages and files that the fake Telegram stores."""

import time
from dataclasses import dataclass, field

from .validation import Json


@dataclass(frozen=True)
class File:
    kind: str  # photo, document, voice...
    name: str
    data: bytes = field(repr=False)


@dataclass(eq=False)
class Message:
    """A message in a fake Telegram chat, from a user or from the bot."""

    room: "Room" = field(repr=False)
    id: int
    sender: Json = field(repr=False)
    date: float = field(repr=False)  # on the fake server's clock
    text: str = ""  # or the caption
    topic: int | None = None
    entities: list[Json] = field(default_factory=list, repr=False)
    keyboard: list[list[Json]] = field(default_factory=list, repr=False)
    file: File | None = None
    reply_to: int | None = None
    silent: bool = False
    reaction: str | None = None  # the bot's reaction to it
    earlier: list[str] = field(default_factory=list)  # its text before each edit
    deleted: bool = False
    extra: Json = field(default_factory=dict, repr=False)  # further fields of the API's Message
    shown_at: float = field(default_factory=time.perf_counter, repr=False)

    @property
    def from_bot(self) -> bool:
        return bool(self.sender["is_bot"]) and "sender_chat" not in self.extra

    @property
    def buttons(self) -> dict[str, str]:
        """Return the callback data of each button, by label."""
        return {b["text"]: b.get("callback_data", "") for row in self.keyboard for b in row}

    @property
    def is_status(self) -> bool:
        return is_status(self.keyboard)

    def to_json(self, *, nested: bool = False) -> Json:
        body: Json = {
            "message_id": self.id,
            "from": self.sender,
            "chat": self.room.to_json(),
            "date": int(self.date),
        }
        if self.text:
            body["caption" if self.file else "text"] = self.text
        if self.entities:
            body["caption_entities" if self.file else "entities"] = self.entities
        if self.keyboard:
            body["reply_markup"] = {"inline_keyboard": self.keyboard}
        if self.topic:
            body |= {"message_thread_id": self.topic, "is_topic_message": True}
        elif self.reply_to and self.room.type == "supergroup":
            body["message_thread_id"] = self.reply_to  # a reply thread, which is not a topic
        if not nested and (target := self.room.messages.get(self.reply_to or 0)):
            body["reply_to_message"] = target.to_json(nested=True)
        elif not nested and self.topic in self.room.topics:
            body["reply_to_message"] = self.room.topics[self.topic].to_json(nested=True)
        return body | self.extra


def is_status(keyboard: list[list[Json]]) -> bool:
    """Return whether a keyboard has the Stop button, which marks Lastword's status message."""
    return any(b.get("callback_data", "").startswith("stop:") for row in keyboard for b in row)


@dataclass(eq=False)
class Room:
    """A Telegram chat. As in Telegram, its id determines whether it is private or a group."""

    id: int
    title: str
    messages: dict[int, Message] = field(default_factory=dict, repr=False)  # including deleted ones
    # The first message of each topic.
    topics: dict[int, Message] = field(default_factory=dict, repr=False)
    topic_names: dict[int, str] = field(default_factory=dict)
    closed_topics: set[int] = field(default_factory=set)
    forum: bool = False
    forbidden: str | None = None  # why the bot may not write here
    upgraded_to: int | None = None
    last_id: int = 0

    @property
    def type(self) -> str:
        if self.id > 0:
            return "private"
        return "supergroup" if self.id < -(10**12) else "group"

    def to_json(self) -> Json:
        name = "first_name" if self.type == "private" else "title"
        forum = {"is_forum": True} if self.forum and self.type == "supergroup" else {}
        return {"id": self.id, "type": self.type, name: self.title, **forum}

    def add(self, sender: Json, date: float) -> Message:
        self.last_id += 1
        message = self.messages[self.last_id] = Message(self, self.last_id, sender, date)
        return message

    def add_topic(self, topic: int, creator: Json, date: float, **fields: object) -> Message:
        """Create a topic, and return its service message. `fields` must include its `name`."""
        created = {"forum_topic_created": {"icon_color": 0x6FB9F0, **fields}}
        self.topics[topic] = Message(self, topic, creator, date, "", topic, extra=created)
        self.topic_names[topic] = str(fields["name"])
        self.forum, self.last_id = True, max(self.last_id, topic)
        return self.topics[topic]

    def find(self, message_id: int | str) -> Message | None:
        """Return the message with this id, unless it is unknown or deleted."""
        message = self.messages.get(int(message_id))
        return message if message and not message.deleted else None
