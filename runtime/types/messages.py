"""Defines the immutable values that describe addresses, incoming input and outgoing messages."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, Self

CHANNEL_NAME = re.compile(r"[a-z][a-z0-9_]{0,31}")
# A button that runs a command has this prefix in its data, then the command without its slash.
COMMAND_BUTTON_PREFIX = "run:"
_CHAT = re.compile(r"[^\s/]{1,255}")
_TOPIC = re.compile(r"\S{1,255}")


@dataclass(frozen=True, slots=True)
class Address:
    """Identifies a conversation, as `CHANNEL:CHAT` or `CHANNEL:CHAT/TOPIC`."""

    channel: str
    chat: str
    topic: str | None = None

    def __post_init__(self) -> None:
        """Reject any address that could not be stored as text and parsed again."""
        topic_fits = self.topic is None or _TOPIC.fullmatch(self.topic)
        fits = CHANNEL_NAME.fullmatch(self.channel) and _CHAT.fullmatch(self.chat) and topic_fits
        if not (fits and str(self).isprintable()):
            raise ValueError(
                f"{str(self)[:80]!r} is no address. A chat and a topic each have 1 to 255 "
                "printable characters and no space, and a chat has no slash"
            )

    @classmethod
    def parse(cls, text: str, form: str = "CHANNEL:CHAT or CHANNEL:CHAT/TOPIC") -> Self:
        """Parse an address. On failure, the `ValueError` gives `form` as the expected format."""
        channel, _, rest = text.strip().partition(":")
        chat, slash, topic = rest.partition("/")
        try:
            return cls(channel, chat, topic if slash else None)
        except ValueError:
            raise ValueError(f"{text[:80]!r} is not {form}") from None

    @property
    def whole_chat(self) -> str:
        """The address without its topic, as text."""
        return f"{self.channel}:{self.chat}"

    def __str__(self) -> str:
        return f"{self.channel}:{self.chat}" + (f"/{self.topic}" if self.topic else "")


class Role(StrEnum):
    """A person's level of access. Each role has all the rights of the roles below it."""

    OWNER = "owner"
    MEMBER = "member"
    GUEST = "guest"

    def covers(self, needed: "Role") -> bool:
        """Return whether this role has at least the rights of `needed`."""
        return [*Role].index(self) <= [*Role].index(needed)


# Incoming


class Kind(StrEnum):
    """The kinds of input that a conversation receives."""

    MESSAGE = "message"  # from a person, for the agent
    EVENT = "event"  # from outside: untrusted, and never a command or an answer
    JOB = "job"  # what a person asked for earlier, now that it is due
    COMMAND = "command"  # from a person, for the runtime. `text` is "name arguments"
    PRESS = "press"  # from a person. `text` is the button's data


class Media(StrEnum):
    """The kinds of attachment, which decide how the model receives one."""

    IMAGE = "image"  # shown to the model
    VOICE = "voice"  # transcribed
    FILE = "file"


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that came with a message."""

    media: Media
    ref: str  # the channel's identifier for downloading it
    name: str  # chosen by the sender, so not safe to use as a path
    size: int | None = None
    # These are set after the download.
    path: str | None = None
    transcript: str | None = None
    problem: str | None = None
    text: str | None = None  # a small text file's content, for a model that cannot open files


@dataclass(frozen=True, slots=True)
class Origin:
    """Records where a turn ran, so that whatever it causes later runs in the same place."""

    project: str | None  # as chosen with /project
    project_folder: str
    folder: str  # the project's folder, or one of its worktrees
    first_turn: int  # which of the chat's conversations, and so which thread
    planning: bool = False  # the turn was read-only for /plan, and so is whatever it causes


@dataclass(frozen=True, slots=True)
class Permission:
    """A single-use approval that was granted after its turn had stopped waiting for it."""

    request: str  # the approval, as plain text
    person: str | None
    sender: str | None
    remembered: bool  # it was allowed for the rest of the conversation


@dataclass(frozen=True, slots=True)
class Inbound:
    """One piece of input for a conversation: a message, event, job, command or button press."""

    key: str  # a second input with the same key is dropped as a duplicate
    conversation: Address
    source: str  # the channel's name, or the event's origin
    kind: Kind
    text: str
    sender: str | None = None  # the sender's display name
    message_id: str | None = None  # for a press, the message that holds the button
    press_id: str | None = None  # identifies the press, for the `Toast` that answers it
    addressed: bool = False  # a person addressed the bot, so the model must answer
    quote: str | None = None  # the text that this replies to
    attachments: tuple[Attachment, ...] = ()
    gather_s: float = 0  # more of the same message may follow within this time
    meta: Mapping[str, str] = field(default_factory=dict)  # for the model's envelope only
    person: str | None = None  # the sender's id, as `CHANNEL:ID`. None for an outside event
    workspace: str | None = None  # the folder to work in, if the input names one
    edited: bool = False  # a new version of an earlier message
    job: int | None = None  # the id of the job that produced this input
    received: str | None = None  # the time of arrival, formatted for the model by the inbox
    # It was sent together with the previous message, so the two get one answer.
    continues: bool = False
    unknown_command: str | None = None  # "name arguments" if the text looks like an unknown command
    username: str | None = None  # the sender's handle without its "@", for the search
    formatted: bool = False  # the sender used formatting, which `text` has as Markdown
    # The engine sets the remaining fields.
    skill: str | None = None  # the skill that the text invokes
    review: str | None = None  # the arguments of /review
    origin: Origin | None = None  # the origin of the turn that caused this input, if any
    permission: Permission | None = None
    repeats: str | None = None  # the `request` of the earlier input that this one retries
    queued: bool = False  # it waits for a turn of its own, and later messages may steer past it
    planning: bool = False  # it asks for a plan or revises one, so its turn is read-only
    goes_ahead: bool = False  # it is a person's "Go ahead" for the plan
    retries: int = 0  # how often a job has tried it again, after a limit or an outage
    plain: bool = False  # a plain reminder, whose text goes to the chat and not to the model

    @property
    def request(self) -> str:
        """Return a key that this input shares with every retry of it."""
        return self.repeats or self.key


# Outgoing

ButtonStyle = Literal["success", "danger"]


@dataclass(frozen=True, slots=True)
class Button:
    label: str
    data: str  # at most 64 bytes
    style: ButtonStyle | None = None  # a channel whose buttons have no colours ignores it


@dataclass(frozen=True, slots=True)
class Send:
    """A new message."""

    text: str  # Markdown
    files: tuple[str, ...] = ()  # absolute paths that Lastword owns
    reply_to: str | None = None
    buttons: tuple[Button, ...] = ()  # shown under the last part
    silent: bool = False
    copy_text: str = ""  # a part of the text, for which the channel may add a button that copies it


@dataclass(frozen=True, slots=True)
class Edit:
    """A change to the text or the buttons of a message that the bot sent earlier."""

    message_id: str
    text: str | None  # None keeps the text and replaces only the buttons
    buttons: tuple[Button, ...] = ()


@dataclass(frozen=True, slots=True)
class React:
    """An emoji reaction to a message."""

    message_id: str
    emoji: str


@dataclass(frozen=True, slots=True)
class Delete:
    """The removal of a message that the bot sent earlier."""

    message_id: str


@dataclass(frozen=True, slots=True)
class Typing:
    """A signal to show the typing indicator."""


@dataclass(frozen=True, slots=True)
class Toast:
    """A short pop-up reply to a button press."""

    press_id: str
    text: str


@dataclass(frozen=True, slots=True)
class Status:
    """The progress of a long turn, shown in one message that is edited and finally deleted."""

    step: str  # Markdown
    elapsed: str  # such as "1 min 5 s"
    stop: Button
    message_id: str | None = None  # None the first time
    details: str = ""  # Markdown, only for a channel with the ability `status_details`

    def as_message(self) -> Send | Edit:
        """Return the status as a new message the first time, and as an edit afterwards."""
        text = f"{self.step} · {self.elapsed}\n{self.details}".rstrip()
        if self.message_id:
            return Edit(self.message_id, text, buttons=(self.stop,))
        return Send(text, buttons=(self.stop,), silent=True)


OutboundMessage = Send | Edit | React
Outbound = OutboundMessage | Delete | Typing | Toast | Status


class Intent(StrEnum):
    """The purpose of a delivery. Only the runtime uses it, and channels never see it."""

    PROGRESS = "progress"
    FINAL = "final"
    NOTICE = "notice"
    CROSS_CHAT = "cross_chat"


class ReleasedBy(StrEnum):
    """The reason why a delivery counts as the turn's answer, and so releases the turn."""

    EXPLICIT_FINAL = "explicit_final"
    OMITTED_FINAL = "omitted_final"
    AUTOMATIC = "automatic"
    FALLBACK = "fallback"


@dataclass(frozen=True, slots=True)
class Delivery:
    """An outgoing message with its destination and purpose, as the outbox tracks it."""

    id: int
    target: Address
    outbound: OutboundMessage
    intent: Intent
    answers: tuple[int, ...] = ()  # for a final, the ids of the input that the model had seen
    releases: ReleasedBy | None = None


class State(StrEnum):
    """How far a delivery, or one of its parts, has got."""

    PENDING = "pending"
    SENDING = "sending"
    CONFIRMED = "confirmed"
    FAILED = "failed"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Receipt:
    """The final outcome of a delivery."""

    state: State
    message_ids: tuple[str, ...] = ()  # of the parts that arrived
    parts: int = 1
    error: str | None = None
    permanent: bool = False  # the outbox gave up, or the chat cannot be reached at all
