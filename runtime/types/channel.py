"""What the engine needs from a place where people chat."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from ..utils import limits
from ..utils.clock import Clock
from ..utils.errors import Stopped
from ..utils.memos import Memos
from .chat_syntax import parse_command, unknown_command
from .messages import (
    Address,
    Attachment,
    Inbound,
    Kind,
    Outbound,
    Role,
)

REPEAT_MARK = "↻ may be a repeat"

Part = Mapping[str, Any]
"""One call to the channel, as JSON. The outbox stores it, and only the channel reads it."""

Accept = Callable[[Sequence[Inbound]], Awaitable[None]]
"""Hands input to the engine. It returns once the input is committed."""


@dataclass(frozen=True, slots=True)
class Sent:
    message_id: str = ""  # empty for a call that makes no message


@dataclass(frozen=True, slots=True)
class Retry:
    """It did not arrive, and may later: it never left, or met a flood wait."""

    reason: str
    flood_wait_s: float | None = None


@dataclass(frozen=True, slots=True)
class Refused:
    """It did not arrive, and never will."""

    reason: str
    unreachable: bool = False  # nor will anything else for this chat


@dataclass(frozen=True, slots=True)
class Unknown:
    """It may have arrived: the response was lost, or was a server error."""

    reason: str
    server_error: bool = False


Result = Sent | Retry | Refused | Unknown


@dataclass(frozen=True, slots=True)
class Rate:
    """At most `count` calls in any `seconds`, shared by all that have the same `key`."""

    key: str
    count: int
    seconds: float


class Unsendable(Exception):
    """The channel can tell beforehand that this would be refused. The model reads the reason."""


class Unfetchable(Exception):
    """An attachment cannot be had. The model reads the reason."""


@dataclass(frozen=True, slots=True)
class ChannelAbilities:
    """What a channel can do beyond text. The engine asks for nothing else."""

    buttons: bool = False  # without them, choices are numbered and people type the number
    edits: bool = False
    reactions: bool = False
    files: bool = False
    file_bytes: int = limits.FILE_BYTES  # the largest file that it sends
    status: bool = False  # it takes `Status` and `Delete`
    typing_s: float = 0  # how long `Typing` shows
    dedup_s: float = 0  # for this long, a second send with the same key shows nothing new
    command_mark: str = "/"  # what /help puts before each name


class ChannelAccess(Protocol):
    """Who is let in, with all that `[access]` and the owners have added to a channel's settings."""

    def role(self, person: str) -> Role | None:
        """`person` is `CHANNEL:ID`. None if they are not allowed."""

    def chat(self, address: Address) -> bool | None:
        """Whether owners have opened or closed it. None leaves it to the channel's settings."""

    def preprocess_command(
        self, command: str, address: Address, person: str, name: str, *, private: bool
    ) -> str:
        """Show it each command, a stranger's too, before asking who is allowed.

        `start CODE` redeems an invitation, and an owner's `allow` opens a group. It gives the
        command to hand in, which is without the code.
        """


@dataclass(frozen=True, slots=True)
class Host:
    """What a running bot lends its channels."""

    accept: Accept
    commands: Mapping[str, str]  # each name, with what it does
    memos: Memos
    clock: Clock
    door: ChannelAccess


class Channel(ABC):
    """A place where people chat. Only `name`, `split` and `send` have no default."""

    name: str
    abilities = ChannelAbilities()
    timeout_s: float | None = 60  # for one `send` or `fetch`
    dedup_since: float = 0  # the time before which it knows no key, as after a new login
    host: Host | None = None  # set while the bot runs

    # Its life

    def attach(self, host: Host) -> None:
        """The first call, when the bot starts."""
        self.host = host

    async def open(self) -> None:  # noqa: B027
        """Nothing is sent until this has returned. If it raises, it is called again."""

    async def run(self) -> None:
        """Takes input in, until cancelled. If it raises or returns, it is started again."""
        await asyncio.Event().wait()

    async def close(self) -> None:  # noqa: B027
        """After the last send."""

    def routes(self) -> Sequence[Any]:
        """aiohttp routes, for the bot's own [http] port."""
        return ()

    def problem(self) -> str | None:
        """Why messages may not be coming in. /healthz reports it."""
        return None

    # Who may chat, and where

    @property
    def address_form(self) -> str:
        """What its addresses look like, for the model and for errors."""
        return f"{self.name}:CHAT"

    @property
    def default_target(self) -> Address | None:
        """Where events go that name no target."""
        return None

    def resolve(self, address: Address) -> Address | None:
        """The one spelling of this conversation, or None if it is not allowed.

        A channel that lists its chats also allows those that `host.door.chat` says are open.
        """
        return address

    def role(self, person: str) -> Role | None:
        """What its own settings say of this id of its own. None if they do not allow it."""
        return Role.MEMBER

    def people(self) -> Sequence[str]:
        """The ids that its settings list, for /people."""
        return ()

    def groups(self) -> Sequence[Address]:
        """The shared chats that its settings list."""
        return ()

    def private_chat(self, person: str) -> Address | None:
        """With None, it is the private chat that they last wrote in."""
        return None

    def invitation(self, code: str) -> str | None:
        """A link that has whoever opens it send `/start CODE`. None if it has no such links."""
        return None

    def is_private(self, address: Address) -> bool:
        return True

    # In

    async def receive(
        self,
        chat: str,
        text: str,
        *,
        person: str,
        name: str | None = None,
        message_id: str | None = None,
        topic: str | None = None,
        attachments: Sequence[Attachment] = (),
    ) -> bool:
        """Hands in what a person said. False if they or the chat are not allowed.

        Once it returns True, the message is committed and will get a last word. A second message
        with the same `message_id` in that chat is ignored, so it is safe to try again.
        """
        if not self.host:
            raise Stopped
        access, name, person = self.host.door, name or person, f"{self.name}:{person}"
        where = Address(self.name, chat, topic)
        if command := parse_command(text, self.host.commands):
            private = self.is_private(where)
            text = access.preprocess_command(command, where, person, name, private=private)
        address = self.resolve(where)
        if not (address and access.role(person)) or access.chat(address) is False:
            return False
        inbound = Inbound(
            key=f"{address} {message_id or os.urandom(12).hex()}",
            conversation=address,
            source=self.name,
            kind=Kind.COMMAND if command else Kind.MESSAGE,
            text=text,
            sender=name,
            person=person,
            message_id=message_id,
            addressed=True,
            attachments=tuple(attachments),
            unknown_command=unknown_command(text, self.host.commands),
        )
        await self.host.accept([inbound])
        return True

    async def fetch(self, attachment: Attachment) -> bytes | Path:
        """The content, or a file on this machine to copy. Raises `Unfetchable`."""
        raise Unfetchable(f"{self.name} takes no attachments")

    # Out

    async def until_present(self, address: Address) -> None:  # noqa: B027
        """For a place that is not always there, such as a window. Sends wait, and do not fail."""

    @abstractmethod
    def split(self, outbound: Outbound) -> Sequence[Part]:
        """At least one part, each with room left for the repeat mark. Raises `Unsendable`."""

    @abstractmethod
    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        """Try one part once, visibly marked if `repeat`. A failure is a result, not an error.

        `key` is the same at each try of this part, across restarts too.
        """

    def appearance(self, part: Part) -> object:
        """What a reader sees of it, as JSON. Two parts that look the same are a repeat."""
        return {name: value for name, value in part.items() if name not in ("silent", "reply_to")}

    def rates(self, address: Address) -> Sequence[Rate]:
        """The limits that a message to this address counts against."""
        return ()

    def flood_key(self, address: Address) -> str:
        """A flood wait holds all addresses with the same key."""
        return f"{self.name}:{address.chat}"
