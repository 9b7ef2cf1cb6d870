"""What the engine keeps in memory about work in flight. The store holds a copy of each."""

from dataclasses import dataclass, field
from pathlib import Path

from runtime.protocols.approval import Grant
from runtime.protocols.channel import Part
from runtime.protocols.messages import Address, Edit, Inbound, Intent, React, Receipt, Send, State

Speech = Send | Edit | React


@dataclass(slots=True)
class Conversation:
    address: Address
    thread: str | None = None
    fingerprint: str | None = None
    first_turn: int = 0
    project: str | None = None
    model: str | None = None
    effort: str | None = None
    note: str | None = None
    grants: list[Grant] = field(default_factory=list)
    # Each /new or /project that waits for the input before it: (its inbox id, the project).
    switches: list[tuple[int, str | None]] = field(default_factory=list)
    input_tokens: int = 0
    output_tokens: int = 0
    agent: str | None = None  # the one that holds the thread

    @property
    def chosen_project(self) -> str | None:
        """The one that a message sent now would work in."""
        return self.switches[-1][1] if self.switches else self.project


@dataclass(slots=True)
class Item:
    """An inbox row that is still owed a last word."""

    id: int
    inbound: Inbound
    turn: int | None = None
    handed: bool = False
    restored: bool = False  # from a backup, so it may have been answered since


@dataclass(slots=True)
class Outgoing:
    """A delivery. Its parts go out in order, so the next is `parts[len(message_ids)]`."""

    id: int
    turn: int | None
    target: Address
    intent: Intent
    speech: Speech
    parts: list[Part]
    answers: list[int] = field(default_factory=list)
    releases: str | None = None
    message_ids: list[str | None] = field(default_factory=list)
    state: State = State.PENDING
    attempts: int = 0
    lost: int = 0
    doubt_since: float | None = None
    error: str | None = None
    settled: bool = False
    digests: tuple[str, ...] = ()  # of what each part shows
    restored: bool = False  # from a backup, so it may have been sent since

    def receipt(self, *, hopeless: bool = False) -> Receipt:
        arrived = tuple(each for each in self.message_ids if each is not None)
        return Receipt(self.state, arrived, len(self.parts), self.error, hopeless)


@dataclass(slots=True)
class OpenTurn:
    """A turn that a restart found open."""

    id: int
    conversation: Address
    reminders: int
    recoveries: int
    deliveries: list[Outgoing]
    agent: str | None = None
    workspace: Path | None = None  # release 0.1.0 did not record it
