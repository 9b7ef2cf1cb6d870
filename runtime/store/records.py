"""Defines the records of work in flight, which the engine holds in memory and the store saves."""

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
    """A /branch command. Later input for the project's folder goes to the worktree instead."""

    at: int  # the command's inbox id
    project_folder: str
    worktree: str | None  # None returns to the project's folder


@dataclass(frozen=True, slots=True)
class ArchivedThread:
    """Everything that is needed to continue a thread that the chat has left."""

    first_turn: int | None  # None if the thread has had no turn in this chat
    project: str | None
    agent: str | None = None
    thread: str | None = None
    fingerprint: str | None = None  # a hash of the setup that the thread was given
    note: str | None = None


class ThreadChange(NamedTuple):
    """A /new, /project or /resume command that takes effect once earlier input is answered."""

    at: int  # the command's inbox id
    project: str | None
    to: ArchivedThread | None = None  # None starts a new thread


@dataclass(frozen=True, slots=True)
class OpenPlan:
    """A /plan that nobody has yet gone ahead with or dropped."""

    turn: int  # the turn that writes its latest version
    origin: Origin
    title: str = ""  # the first words of its task
    ready: bool = False  # that turn has given its answer
    asked_at: float = 0  # when that turn began


@dataclass(frozen=True, slots=True)
class ConversationState:
    """The stored state of one chat or topic: its thread, its choices and its token counts."""

    address: Address
    thread: str | None = None
    fingerprint: str | None = None  # a hash of the setup that the thread was given
    first_turn: int = 0  # identifies the thread among the chat's archived ones
    project: str | None = None
    model: str | None = None
    effort: str | None = None
    note: str | None = None
    grants: tuple[Grant, ...] = ()
    switches: tuple[ThreadChange, ...] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    agent: str | None = None  # the agent that holds the thread
    chosen_agent: str | None = None
    moves: tuple[WorktreeChange, ...] = ()  # the latest, and any that queued input still needs
    default_model: str | None = None  # the last turn's model, if none was chosen
    context: ContextUsed | None = None  # how full the context was after the last request
    plan: OpenPlan | None = None

    def folder_for(self, folder: Path, at: int) -> Path:
        """Return the folder for the input with id `at`: the project's, or its /branch worktree."""
        last = next((change for change in reversed(self.moves) if change.at < at), None)
        applies = last and last.project_folder == str(folder)
        return Path(last.worktree) if last and applies and last.worktree else folder

    @property
    def chosen_project(self) -> str | None:
        """The project in which a message sent now would work."""
        return self.switches[-1].project if self.switches else self.project

    @property
    def as_archived(self) -> ArchivedThread:
        return ArchivedThread(
            self.first_turn, self.project, self.agent, self.thread, self.fingerprint, self.note
        )

    @property
    def chosen(self) -> ArchivedThread:
        """The thread that a message sent now would join."""
        if not self.switches:
            return self.as_archived
        return self.switches[-1].to or ArchivedThread(None, self.chosen_project)

    def is_in(self, thread: ArchivedThread) -> bool:
        """Return whether a message sent now would join this thread."""
        return self.chosen.first_turn == thread.first_turn


@dataclass(frozen=True, slots=True)
class Memory:
    """What the bot remembers about one person."""

    entries: tuple[str, ...]


@dataclass(slots=True)
class InboxItem:
    """An accepted input that has not had its last word yet."""

    id: int
    inbound: Inbound
    turn: int | None = None
    handed: bool = False  # it was given to a turn, or it is a command that was started
    restored: bool = False  # from a backup, so it may have been answered since
    received_at: float | None = None
    origin_thread: ArchivedThread | None = None  # the stored thread that its origin names
    announced: bool = False  # the chat was told that this job waits for an open question


@dataclass(slots=True)
class OutboxEntry:
    """A delivery and the progress of sending it. Its parts go out in order."""

    delivery: Delivery
    turn: int | None
    parts: list[Part] = field(default_factory=list)
    message_ids: list[str | None] = field(default_factory=list)
    state: State = State.PENDING
    attempts: int = 0
    lost: int = 0  # copies of the current part whose response was lost
    doubt_since: float | None = None  # when a copy of the current part first went unconfirmed
    error: str | None = None
    settled: bool = False
    restored: bool = False  # from a backup, so it may have been sent since

    @property
    def next_part(self) -> Part:
        return self.parts[len(self.message_ids)]

    def receipt(self, *, permanent: bool = False) -> Receipt:
        arrived = tuple(message_id for message_id in self.message_ids if message_id is not None)
        return Receipt(self.state, arrived, len(self.parts), self.error, permanent)


@dataclass(slots=True)
class OpenTurn:
    """A turn that had not ended when the bot last stopped."""

    id: int
    conversation: Address
    reminders: int
    recoveries: int
    tries: int
    deliveries: list[OutboxEntry]
    agent: str | None = None
    workspace: Path | None = None  # None if it was not recorded
    origin: Origin | None = None
    restarts: int = 0
    calls: list[CallRecord] = field(default_factory=list)
