"""What the turn machine is told, beside the agent's own reports, and what it asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from runtime.protocols.agent import Died, Ended, Said, Seen, Stalled
from runtime.protocols.messages import Address, Intent, Receipt
from runtime.store.records import Speech
from runtime.turn.message_tool import Request


class Outcome(StrEnum):
    ANSWERED = "answered"
    SILENT = "silent"
    STOPPED = "stopped"
    FAILED = "failed"


class ReleasedBy(StrEnum):
    EXPLICIT_FINAL = "explicit_final"
    OMITTED_FINAL = "omitted_final"
    AUTOMATIC = "automatic"
    FALLBACK = "fallback"


class Reason(StrEnum):
    START = "start"
    REMINDER = "reminder"
    RECOVERY = "recovery"


# Events. Inputs are named by their inbox ids, and sends by their place in `Turn.sends`.


@dataclass(frozen=True, slots=True)
class Given:
    inputs: Mapping[int, bool]  # whether a person addressed the bot in it
    as_answer: bool = False  # it reaches the model as the answer to its question


@dataclass(frozen=True, slots=True)
class Called:
    call: str
    request: Request


@dataclass(frozen=True, slots=True)
class Settled:
    send: int
    receipt: Receipt


@dataclass(frozen=True, slots=True)
class Slow:
    """A send has not gone out within a few seconds."""

    send: int


@dataclass(frozen=True, slots=True)
class Stop:
    pass


@dataclass(frozen=True, slots=True)
class Restarted:
    crashed: bool  # an orderly shutdown uses up no recovery


Event = Given | Called | Settled | Slow | Stop | Restarted | Seen | Said | Ended | Died | Stalled


# Effects


@dataclass(frozen=True, slots=True)
class Start:
    reason: Reason
    inputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Steer:
    inputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Deliver:
    send: int
    target: Address
    speech: Speech
    intent: Intent
    answers: tuple[int, ...] = ()
    releases: ReleasedBy | None = None
    repeat: bool = False  # an earlier copy is in doubt


@dataclass(frozen=True, slots=True)
class Promote:
    """Progress that is shown, or on its way, turns out to be the answer."""

    send: int
    answers: tuple[int, ...]
    releases: ReleasedBy


@dataclass(frozen=True, slots=True)
class Reply:
    call: str
    ok: bool
    key: str  # a section of prompts/results.md
    slots: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Release:
    by: ReleasedBy | None  # None for a skip


@dataclass(frozen=True, slots=True)
class Abort:
    pass


@dataclass(frozen=True, slots=True)
class DropUnsent:
    pass


@dataclass(frozen=True, slots=True)
class Close:
    """The turn's last effect. Input that it does not cover opens the next turn."""

    outcome: Outcome
    covers: tuple[int, ...]
    released_by: ReleasedBy | None = None
    notice: str | None = None  # the last word, where there is no answer
    error: str | None = None
    tell: str | None = None  # a section of prompts/notes.md, for the model's next turn
    poisoned: bool = False  # the thread may hold what caused the crashes


Effect = Start | Steer | Deliver | Promote | Reply | Release | Abort | DropUnsent | Close
