"""What the turn machine is told, beside the agent's own reports, and what it asks for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from ..message_tool import ParsedCall
from ..types.agent import Died, Ended, Said, Seen
from ..types.messages import Delivery, Receipt, ReleasedBy, Send


class Outcome(StrEnum):
    ANSWERED = "answered"
    SILENT = "silent"
    STOPPED = "stopped"
    FAILED = "failed"


class Reason(StrEnum):
    START = "start"
    REMINDER = "reminder"
    RECOVERY = "recovery"


# Events. Inputs are named by their inbox ids, and deliveries by their own.


@dataclass(frozen=True, slots=True)
class Given:
    inputs: Mapping[int, bool]  # whether a person addressed the bot in it
    as_answer: bool = False  # it reaches the model as the answer to its question
    rest: frozenset[int] = frozenset()  # those that were sent in one go with its earlier input


@dataclass(frozen=True, slots=True)
class Expecting:
    """Whether the rest of its input has arrived, but cannot be given yet."""

    rest: bool


@dataclass(frozen=True, slots=True)
class Called:
    call: str
    request: ParsedCall


@dataclass(frozen=True, slots=True)
class Settled:
    delivery: int
    receipt: Receipt


@dataclass(frozen=True, slots=True)
class Slow:
    """A delivery has not gone out within a few seconds."""

    delivery: int


@dataclass(frozen=True, slots=True)
class Shown:
    """The agent has something for the chat that is no call, such as a picture that it made."""

    send: Send


@dataclass(frozen=True, slots=True)
class Began:
    """The agent has taken up the run. A crash before this is not the turn's doing."""


@dataclass(frozen=True, slots=True)
class Stepped:
    """The agent has finished a step of its work, such as a command."""


@dataclass(frozen=True, slots=True)
class Stalled:
    """No sign of life, with no command running and no call or question waiting."""


@dataclass(frozen=True, slots=True)
class Stop:
    pass


@dataclass(frozen=True, slots=True)
class Broken:
    """The runtime cannot go on with this turn."""

    notice: str
    error: str


@dataclass(frozen=True, slots=True)
class Revoked:
    """Someone whose input it has is no longer allowed. It ends with no word to anyone."""

    inputs: tuple[int, ...]  # theirs
    reason: str


@dataclass(frozen=True, slots=True)
class Restarted:
    crashed: bool  # an orderly shutdown uses up no recovery
    alone: bool = True  # no other turn was open


@dataclass(frozen=True, slots=True)
class DiedAmongOthers(Died):
    """The agent had other work too, which may be what it died of."""


Event = (
    Given
    | Expecting
    | Called
    | Shown
    | Settled
    | Slow
    | Began
    | Stepped
    | Stop
    | Broken
    | Revoked
    | Restarted
    | Seen
    | Said
    | Ended
    | Died
    | Stalled
)


# Effects


@dataclass(frozen=True, slots=True)
class StartRun:
    reason: Reason
    inputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class SteerRun:
    inputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Deliver:
    delivery: Delivery


@dataclass(frozen=True, slots=True)
class Promote:
    """Progress that is shown, or on its way, turns out to be the answer."""

    delivery: Delivery  # as it is now


@dataclass(frozen=True, slots=True)
class AnswerCall:
    call: str
    ok: bool
    key: str  # a section of prompts/results.md
    slots: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Release:
    by: ReleasedBy | None  # None for a skip


@dataclass(frozen=True, slots=True)
class AbortRun:
    pass


@dataclass(frozen=True, slots=True)
class DropUnsent:
    pass


@dataclass(frozen=True, slots=True)
class EndTurn:
    """The turn's last effect. Input that it does not cover opens the next turn."""

    outcome: Outcome
    covers: tuple[int, ...]
    released_by: ReleasedBy | None = None
    notice: str | None = None  # the last word, where there is no answer
    error: str | None = None
    tell: str | None = None  # a section of prompts/notes.md, for the model's next turn
    poisoned: bool = False  # the thread may hold what caused the crashes
    dropped: str | None = None  # why the input that it covers gets no last word
    at_limit: bool = False  # the agent's account is used up, so another agent may do better


Effect = (
    StartRun | SteerRun | Deliver | Promote | AnswerCall | Release | AbortRun | DropUnsent | EndTurn
)
