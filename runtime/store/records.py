"""What the engine keeps in memory about work in flight. The store holds a copy of each."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..types.agent import ContextUsed
from ..types.approval import Grant
from ..types.channel import Part
from ..types.messages import Address, Delivery, Inbound, Origin, Receipt, State
from .tool_calls import CallRecord


@dataclass(frozen=True, slots=True)
class WorktreeChange:
    """A /branch. Later input that is meant for the project's folder goes to the worktree."""

    at: int  # the command's inbox id
    project_folder: str
    worktree: str | None  # None moves back


@dataclass(frozen=True, slots=True)
class ArchivedThread:
    """What it takes to go on with a conversation that the chat is not in."""

    first_turn: int | None  # None if it has had no turn here
    project: str | None
    agent: str | None = None
    thread: str | None = None
    fingerprint: str | None = None
    note: str | None = None


class ThreadChange(NamedTuple):
    """A /new, /project or /resume that waits for the input before it."""

    at: int  # the command's inbox id
    project: str | None
    to: ArchivedThread | None = None  # None starts afresh


@dataclass(frozen=True, slots=True)
class ConversationState:
    address: Address
    thread: str | None = None
    fingerprint: str | None = None
    first_turn: int = 0  # tells it from the chat's earlier conversations
    project: str | None = None
    model: str | None = None
    effort: str | None = None
    note: str | None = None
    grants: tuple[Grant, ...] = ()
    switches: tuple[ThreadChange, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    agent: str | None = None  # the one that holds the thread
    chosen_agent: str | None = None
    moves: tuple[WorktreeChange, ...] = ()  # the last, and those that earlier input may still need
    default_model: str | None = None  # that of the last turn, if none was chosen
    context: ContextUsed | None = None  # after the last request

    def moved(self, folder: Path, at: int) -> Path:
        """Where input with this inbox id works, if it is meant for that project's folder."""
        last = next((each for each in reversed(self.moves) if each.at < at), None)
        applies = last and last.project_folder == str(folder)
        return Path(last.worktree) if last and applies and last.worktree else folder

    @property
    def chosen_project(self) -> str | None:
        """The one that a message sent now would work in."""
        return self.switches[-1].project if self.switches else self.project

    @property
    def as_archived(self) -> ArchivedThread:
        return ArchivedThread(
            self.first_turn, self.project, self.agent, self.thread, self.fingerprint, self.note
        )

    @property
    def chosen(self) -> ArchivedThread:
        """The conversation that a message sent now would be part of."""
        if not self.switches:
            return self.as_archived
        return self.switches[-1].to or ArchivedThread(None, self.chosen_project)

    def is_in(self, earlier: ArchivedThread) -> bool:
        return self.chosen.first_turn == earlier.first_turn


@dataclass(slots=True)
class InboxItem:
    """An inbox row that is still owed a last word."""

    id: int
    inbound: Inbound
    turn: int | None = None
    handed: bool = False
    restored: bool = False  # from a backup, so it may have been answered since
    received_at: float | None = None
    earlier: ArchivedThread | None = None  # the conversation of its origin, as the database had it
    announced: bool = False  # it is a job, and the chat was told that a card holds it up


@dataclass(slots=True)
class OutboxEntry:
    """A delivery, and how far it has got. Its parts go out in order."""

    delivery: Delivery
    turn: int | None
    parts: list[Part] = field(default_factory=list)
    message_ids: list[str | None] = field(default_factory=list)
    state: State = State.PENDING
    attempts: int = 0
    lost: int = 0
    doubt_since: float | None = None
    error: str | None = None
    settled: bool = False
    restored: bool = False  # from a backup, so it may have been sent since

    @property
    def next_part(self) -> Part:
        return self.parts[len(self.message_ids)]

    def receipt(self, *, permanent: bool = False) -> Receipt:
        arrived = tuple(each for each in self.message_ids if each is not None)
        return Receipt(self.state, arrived, len(self.parts), self.error, permanent)


@dataclass(slots=True)
class OpenTurn:
    """A turn that a restart found open."""

    id: int
    conversation: Address
    reminders: int
    recoveries: int
    tries: int
    deliveries: list[OutboxEntry]
    agent: str | None = None
    workspace: Path | None = None  # release 0.1.0 did not record it
    origin: Origin | None = None
    restarts: int = 0
    calls: list[CallRecord] = field(default_factory=list)
