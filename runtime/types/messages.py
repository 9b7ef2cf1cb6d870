"""The frozen values that pass between the parts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

CHANNEL_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
# A button that runs a command has this prefix in its data, then the command without its slash.
COMMAND_BUTTON_PREFIX = "run:"
_CHAT = re.compile(r"[^\s/]{1,255}")
_TOPIC = re.compile(r"\S{1,255}")


@dataclass(frozen=True, slots=True)
class Address:
    """A conversation: `CHANNEL:CHAT` or `CHANNEL:CHAT/TOPIC`. Its channel knows what they mean."""

    channel: str
    chat: str
    topic: str | None = None

    def __post_init__(self) -> None:
        """Whatever can be made can be stored, and read back."""
        topic_fits = self.topic is None or _TOPIC.fullmatch(self.topic)
        fits = CHANNEL_NAME.fullmatch(self.channel) and _CHAT.fullmatch(self.chat) and topic_fits
        if not (fits and str(self).isprintable()):
            raise ValueError(
                f"{str(self)[:80]!r} is no address. A chat and a topic each have 1 to 255 "
                "printable characters and no space, and a chat has no slash"
            )

    @classmethod
    def parse(cls, text: str, form: str = "CHANNEL:CHAT or CHANNEL:CHAT/TOPIC") -> Self:
        """`form` is what the error says that an address looks like."""
        channel, _, rest = text.strip().partition(":")
        chat, slash, topic = rest.partition("/")
        try:
            return cls(channel, chat, topic if slash else None)
        except ValueError:
            raise ValueError(f"{text[:80]!r} is not {form}") from None

    def __str__(self) -> str:
        return f"{self.channel}:{self.chat}" + (f"/{self.topic}" if self.topic else "")


class Role(StrEnum):
    """Each may do all that those below it may."""

    OWNER = "owner"
    MEMBER = "member"
    GUEST = "guest"

    def covers(self, needed: "Role") -> bool:
        return [*Role].index(self) <= [*Role].index(needed)


# What comes in


class Kind(StrEnum):
    MESSAGE = "message"  # from a person, for the agent
    EVENT = "event"  # from outside: untrusted, and never a command or an answer
    JOB = "job"  # what a person asked for earlier, now that it is due
    COMMAND = "command"  # from a person, for the runtime. `text` is "name arguments"
    PRESS = "press"  # from a person. `text` is the button's data


class Media(StrEnum):
    IMAGE = "image"  # shown to the model
    VOICE = "voice"  # transcribed
    FILE = "file"


@dataclass(frozen=True, slots=True)
class Attachment:
    media: Media
    ref: str  # the channel's own handle
    name: str  # as the sender gave it: not safe as a path
    size: int | None = None
    # Set once it has been fetched:
    path: str | None = None
    transcript: str | None = None
    problem: str | None = None


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a turn works. Whatever the turn causes later works there too."""

    project: str | None  # as chosen with /project
    project_folder: str
    folder: str  # the project's folder, or one of its worktrees
    first_turn: int  # which of the chat's conversations, and so which thread


@dataclass(frozen=True, slots=True)
class Permission:
    """An Allow that was pressed after the turn had gone on without it. It can be used once."""

    request: str  # the approval, as plain text
    person: str | None
    sender: str | None
    remembered: bool  # it was allowed for the conversation


@dataclass(frozen=True, slots=True)
class Inbound:
    key: str  # a second input with the same key is a repeat, and is dropped
    conversation: Address
    source: str  # the channel's name, or the event's origin
    kind: Kind
    text: str
    sender: str | None = None  # a name for people to read
    message_id: str | None = None  # for a press, the message that holds the button
    press_id: str | None = None  # what a `Toast` answers
    addressed: bool = False  # a person spoke to the bot, so the model may not skip
    quote: str | None = None  # the text that this replies to
    attachments: tuple[Attachment, ...] = ()
    gather_s: float = 0  # more of the same message may follow within this time
    meta: Mapping[str, str] = field(default_factory=dict)  # for the model's envelope only
    person: str | None = None  # the sender's id, as `CHANNEL:ID`. None for an outside event
    workspace: str | None = None  # the folder that it is meant for
    edited: bool = False  # a new version of an earlier message
    job: int | None = None  # the one that fired
    received: str | None = None  # the time of a message, in words. The inbox sets it
    continues: bool = False  # sent in one go with the message before, so they get one answer
    unknown_command: str | None = None  # see `unknown_command`. It may be a skill, or a slip
    skill: str | None = None  # the one that it names. The engine sets it
    review: str | None = None  # what follows /review. The engine sets it
    origin: Origin | None = None  # of the turn that caused it, if one did. The engine sets it
    permission: Permission | None = None  # the engine sets it
    repeats: str | None = None  # the `request` of the turn that it tries again. The engine sets it

    @property
    def request(self) -> str:
        """Return a key that this input shares with every further try at it."""
        return self.repeats or self.key


# What goes out


@dataclass(frozen=True, slots=True)
class Button:
    label: str
    data: str  # at most 64 bytes


@dataclass(frozen=True, slots=True)
class Send:
    text: str  # Markdown
    files: tuple[str, ...] = ()  # absolute paths that Lastword owns
    reply_to: str | None = None
    buttons: tuple[Button, ...] = ()  # under the last part
    silent: bool = False


@dataclass(frozen=True, slots=True)
class Edit:
    message_id: str
    text: str | None  # None keeps the text and replaces only the buttons
    buttons: tuple[Button, ...] = ()


@dataclass(frozen=True, slots=True)
class React:
    message_id: str
    emoji: str


@dataclass(frozen=True, slots=True)
class Delete:
    message_id: str


@dataclass(frozen=True, slots=True)
class Typing:
    pass


@dataclass(frozen=True, slots=True)
class Toast:
    """A passing answer to a button press."""

    press_id: str
    text: str


@dataclass(frozen=True, slots=True)
class Status:
    """What a long turn is doing. It is one message, which is rewritten and at last deleted."""

    step: str  # Markdown
    elapsed: str  # such as "1 min 5 s"
    stop: Button
    message_id: str | None = None  # None the first time

    def as_message(self) -> Send | Edit:
        text = f"{self.step} · {self.elapsed}"
        if self.message_id:
            return Edit(self.message_id, text, buttons=(self.stop,))
        return Send(text, buttons=(self.stop,), silent=True)


OutboundMessage = Send | Edit | React
Outbound = OutboundMessage | Delete | Typing | Toast | Status


class Intent(StrEnum):
    """Why something is sent. It stays in the runtime: no channel sees it."""

    PROGRESS = "progress"
    FINAL = "final"
    NOTICE = "notice"
    CROSS_CHAT = "cross_chat"


class ReleasedBy(StrEnum):
    EXPLICIT_FINAL = "explicit_final"
    OMITTED_FINAL = "omitted_final"
    AUTOMATIC = "automatic"
    FALLBACK = "fallback"


@dataclass(frozen=True, slots=True)
class Delivery:
    """One thing to be said in a chat. The turn machine, the outbox and the store share it."""

    id: int
    target: Address
    speech: OutboundMessage
    intent: Intent
    answers: tuple[int, ...] = ()  # for a final, the input that the model had seen
    releases: ReleasedBy | None = None


class State(StrEnum):
    PENDING = "pending"
    SENDING = "sending"
    CONFIRMED = "confirmed"
    FAILED = "failed"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Receipt:
    """How a delivery ended."""

    state: State
    message_ids: tuple[str, ...] = ()  # of the parts that arrived
    parts: int = 1
    error: str | None = None
    permanent: bool = False  # the outbox gave up, or the chat cannot be reached at all
