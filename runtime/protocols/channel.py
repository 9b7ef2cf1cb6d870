"""What the engine needs from a place where people chat."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from runtime.protocols.messages import Address, Attachment, Inbound, Outbound

Part = Mapping[str, Any]
"""One call to the channel, as JSON. The outbox stores it and never looks inside."""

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


class Channel(Protocol):
    name: str

    def resolve(self, address: Address) -> Address | None:
        """The one spelling of this conversation, or None if it is not allowed."""

    def is_private(self, address: Address) -> bool: ...

    def rates(self, address: Address) -> Sequence[Rate]:
        """The limits that a message to this address counts against."""

    def split(self, outbound: Outbound) -> Sequence[Part]:
        """At least one part, each with room left for the repeat mark. Raises `Unsendable`."""

    async def send(self, address: Address, part: Part, *, repeat: bool) -> Result:
        """Try one part once, visibly marked if `repeat`. A failure is a result, not an error."""

    async def fetch(self, attachment: Attachment) -> bytes:
        """Raises `Unfetchable`."""
