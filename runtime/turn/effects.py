"""The effects that the turn machine returns, and that the turn's runner performs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from ..types.agent import Failure
from ..types.messages import Delivery, ReleasedBy
from ..types.notice import Notice


class RunReason(StrEnum):
    """Why a run of the agent starts."""

    START = "start"
    REMINDER = "reminder"
    RECOVERY = "recovery"


class Outcome(StrEnum):
    ANSWERED = "answered"
    SILENT = "silent"
    STOPPED = "stopped"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class StartRun:
    reason: RunReason
    inputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class SteerRun:
    """Add this input to the run that is under way."""

    inputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class AbortRun:
    """Interrupt the run that is under way."""


@dataclass(frozen=True, slots=True)
class Deliver:
    """Put a delivery in the outbox."""

    delivery: Delivery


@dataclass(frozen=True, slots=True)
class Promote:
    """Record that a progress message, already sent or queued, is the turn's final answer."""

    delivery: Delivery  # with its new intent


@dataclass(frozen=True, slots=True)
class DropUnsent:
    """Remove the turn's unsent deliveries from the outbox."""


@dataclass(frozen=True, slots=True)
class AnswerCall:
    """Give the model the result of its call of the `message` tool."""

    call: str
    ok: bool
    key: str  # the section of prompts/results.md that has the result's text
    slots: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Release:
    """Remove the turn's status message and open questions, because the turn has its last word."""

    by: ReleasedBy | None  # None if the model chose to skip


@dataclass(frozen=True, slots=True)
class EndTurn:
    """Close the turn. This is the last effect, and input that it omits opens the next turn."""

    outcome: Outcome
    input_ids: tuple[int, ...]  # the input that the last word covers
    released_by: ReleasedBy | None = None
    notice: Notice | None = None  # the last word, if there is no answer
    error: str | None = None
    note_key: str | None = None  # a section of prompts/notes.md, for the model's next turn
    discard_thread: bool = False  # the thread may contain what made the agent crash
    drop_reason: str | None = None  # why the covered input gets no last word
    failure: Failure | None = None  # of the agent or its provider, if that ended the turn


Effect = (
    StartRun | SteerRun | AbortRun | Deliver | Promote | DropUnsent | AnswerCall | Release | EndTurn
)
