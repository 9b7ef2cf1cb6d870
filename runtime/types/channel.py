"""Defines `Channel`, the interface to a chat service, and the results that a send can have."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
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
"""The data for one call to the chat service, as JSON. Only its channel interprets it."""

Accept = Callable[[Sequence[Inbound]], Awaitable[None]]
"""Passes input to the engine, and returns once the input is committed."""


@dataclass(frozen=True, slots=True)
class Sent:
    """The part was delivered."""

    message_id: str = ""  # empty for a call that makes no message


@dataclass(frozen=True, slots=True)
class Retry:
    """The part was not delivered, but may be later: it never left, or it hit a rate limit."""

    reason: str
    flood_wait_s: float | None = None


@dataclass(frozen=True, slots=True)
class Refused:
    """The part was not delivered, and sending it again would not help."""

    reason: str
    unreachable: bool = False  # no other message can reach this chat either


@dataclass(frozen=True, slots=True)
class Unknown:
    """The part may have been delivered: the response was lost, or was a server error."""

    reason: str
    server_error: bool = False


Result = Sent | Retry | Refused | Unknown


@dataclass(frozen=True, slots=True)
class Rate:
    """A limit of `count` calls in any `seconds`, shared by all addresses with the same `key`."""

    key: str
    count: int
    seconds: float


class Unsendable(Exception):
    """The channel can tell in advance that a message would fail. The model is told why."""


class Unfetchable(Exception):
    """An attachment cannot be downloaded. The model is told why."""


@dataclass(frozen=True, slots=True)
class ChannelAbilities:
    """Declares what a channel supports besides text. The engine uses nothing else."""

    buttons: bool = False  # without them, choices are numbered and people type the number
    edits: bool = False
    reactions: bool = False
    files: bool = False
    file_bytes: int = limits.FILE_BYTES  # the size limit for a file that the bot sends
    status: bool = False  # the channel accepts `Status` and `Delete`
    status_details: bool = False  # a deleted status leaves no trace, so it may show more
    typing_s: float = 0  # how long the typing indicator lasts
    dedup_s: float = 0  # how long the service ignores a second send with the same key
    command_mark: str = "/"  # the prefix that /help shows before each command


class ChannelAccess(Protocol):
    """Answers a channel's questions about who may use the bot, and in which chats.

    The answers combine the channel's own allowlist, the `[access]` section of config.toml, and what
    owners have decided with /invite, /allow and /people. A channel gets this as `host.door`.
    """

    def role(self, person: str) -> Role | None:
        """Return the role of `person`, given as `CHANNEL:ID`, or None if they are not allowed."""

    def is_visitor(self, person: str) -> bool:
        """Return whether `person` is let in only because the bot is open to anyone."""

    def admits(self, person: str, address: Address) -> bool:
        """Return whether `person` may write in this chat. A visitor may only in private."""

    def chat(self, address: Address) -> bool | None:
        """Return whether an owner has allowed or removed this chat, or None if none has."""

    def preprocess_command(
        self, command: str, address: Address, person: str, name: str, *, private: bool
    ) -> str:
        """Apply a command that grants access, and return the command to pass to the engine.

        Call this for every command before authorization, so that strangers can use invitations.
        `start CODE` redeems an invitation, and is returned without the code. An owner's `allow`
        allows a group.
        """


@dataclass(frozen=True, slots=True)
class Host:
    """The services that a running bot provides to its channels."""

    accept: Accept
    commands: Mapping[str, str]  # each command's name, with its help line
    memos: Memos
    clock: Clock
    door: ChannelAccess
    # Returns what replaces `commands` in the menu while the bot is open to anyone, or else None.
    public_commands: Callable[[], Mapping[str, str] | None] = lambda: None

    @property
    def menu(self) -> Mapping[str, str]:
        """The commands to show to everyone, with their help lines. A reload can change them."""
        return self.public_commands() or self.commands


class Channel(ABC):
    """Connects the bot to a chat service. Subclasses must define `name`, `split` and `send`."""

    name: str
    abilities = ChannelAbilities()
    timeout_s: float | None = 60  # for one `send` or `fetch`
    # The service remembers no send keys from before this time, such as that of a new login.
    dedup_since: float = 0
    host: Host | None = None  # set while the bot runs

    # Lifecycle

    def attach(self, host: Host) -> None:
        """Store the host's services. This is the first call when the bot starts."""
        self.host = host

    async def open(self) -> None:  # noqa: B027
        """Prepare to send. Sends wait until this returns, and it is retried if it raises."""

    async def run(self) -> None:
        """Receive input until cancelled. This is restarted if it raises or returns."""
        await asyncio.Event().wait()

    async def close(self) -> None:  # noqa: B027
        """Release the channel's resources, after the last send."""

    def routes(self) -> Sequence[Any]:
        """Return aiohttp routes to serve on the bot's `[http]` port."""
        return ()

    def problem(self) -> str | None:
        """Return the reason why messages may not be arriving, if any, for /healthz."""
        return None

    # Access and addresses

    @property
    def address_form(self) -> str:
        """Describe the format of this channel's addresses, for the model and for errors."""
        return f"{self.name}:CHAT"

    @property
    def default_target(self) -> Address | None:
        """Return the conversation that receives events that name no target."""
        return None

    def resolve(self, address: Address) -> Address | None:
        """Return the canonical address of a conversation, or None if it is not allowed.

        A channel with an allowlist of chats must also accept those that `host.door.chat` allows.
        """
        return address

    def role(self, person: str) -> Role | None:
        """Return the role that the channel's settings give this user id, or None if not allowed."""
        return Role.MEMBER

    def people(self) -> Sequence[str]:
        """Return the user ids that the channel's settings list, for /people."""
        return ()

    def groups(self) -> Sequence[Address]:
        """Return the group chats that the channel's settings list."""
        return ()

    def private_chat(self, person: str) -> Address | None:
        """Return a person's private chat, or None to use the one that they last wrote in."""
        return None

    def invitation(self, code: str) -> str | None:
        """Return a link that makes its opener send `/start CODE`, or None if there are no links."""
        return None

    def is_private(self, address: Address) -> bool:
        """Return whether the address is a chat with one person, rather than a group."""
        return True

    async def delete_chat(self, chat: str) -> None:  # noqa: B027
        """Delete what the channel has stored of a private chat's messages, for /forget.

        This may be called on a channel that is attached but not open, and again if it raises.
        """

    async def name_topic(self, address: Address, title: str) -> None:  # noqa: B027
        """Give a topic this title if it still waits for a name. Each turn in a topic calls this."""

    # Receiving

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
        """Pass a person's message to the engine. Return False if they or the chat are not allowed.

        Once this returns True, the message is committed and will get a last word. A second message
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
        if not (address and access.admits(person, address)) or access.chat(address) is False:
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
        """Return an attachment's content, or a local file to copy. Raises `Unfetchable`."""
        raise Unfetchable(f"{self.name} takes no attachments")

    # Sending

    async def until_present(self, address: Address) -> None:  # noqa: B027
        """Wait until someone can read this chat, for a channel such as a terminal window.

        Sends to the address wait for this, and do not fail meanwhile.
        """

    @abstractmethod
    def split(self, outbound: Outbound) -> Sequence[Part]:
        """Split a message into one or more parts, one for each call. Raises `Unsendable`.

        Each part must leave room for the repeat mark.
        """

    @abstractmethod
    async def send(self, address: Address, part: Part, *, repeat: bool, key: str) -> Result:
        """Make one attempt to send a part, and return the outcome instead of raising.

        If `repeat` is true, the part must visibly carry the repeat mark. `key` is the same for
        every attempt at this part, even across restarts.
        """

    def appearance(self, part: Part) -> object:
        """Return what a reader sees of a part, as JSON, so that duplicates can be detected."""
        return {name: value for name, value in part.items() if name not in ("silent", "reply_to")}

    def rates(self, address: Address) -> Sequence[Rate]:
        """Return the rate limits that a message to this address counts against."""
        return ()

    def flood_key(self, address: Address) -> str:
        """Return a key for rate limiting: a flood wait pauses all addresses with the same key."""
        return f"{self.name}:{address.chat}"


class PrefetchingChannel(Channel):
    """A built-in channel that can fetch its first input while the rest of the bot is loading."""

    @abstractmethod
    def prefetching(self) -> AbstractAsyncContextManager[None]:
        """Start fetching in the background, for `run` to take over. The block spans the bot's run.

        It is entered before `attach`, when the bot may still refuse to start. So the channel must
        acknowledge nothing and send nothing.
        """
