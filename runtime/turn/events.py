"""The events that the turn machine handles, besides those that come straight from the agent.

Events refer to input by its inbox id, and to a delivery by its outbox id.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from ..message_tool import ParsedCall
from ..types.agent import Died, Ended, Said, Seen
from ..types.messages import Receipt, Send
from ..types.notice import Notice


@dataclass(frozen=True, slots=True)
class InputAdded:
    """The conversation has given input to the turn."""

    inputs: Mapping[int, bool]  # for each inbox id, whether a person addressed the bot in it
    as_answer: bool = False  # the input reaches the model as the answer to its question
    continuations: frozenset[int] = frozenset()  # those sent together with earlier input


@dataclass(frozen=True, slots=True)
class ContinuationPending:
    """Says whether a further part of the last incoming message is still being prepared."""

    pending: bool


@dataclass(frozen=True, slots=True)
class MessageCalled:
    """The model has called the `message` tool."""

    call: str
    request: ParsedCall


@dataclass(frozen=True, slots=True)
class DeliverySettled:
    """The outbox has delivered a message, or has given up on it."""

    delivery: int
    receipt: Receipt


@dataclass(frozen=True, slots=True)
class FinalOverdue:
    """The final has waited in the outbox for so long that the agent should not wait with it."""


@dataclass(frozen=True, slots=True)
class DeliveryDelayed:
    """A delivery has not gone out within a few seconds."""

    delivery: int


@dataclass(frozen=True, slots=True)
class ImageProduced:
    """The agent has made an image, which goes to the chat without a call of the `message` tool."""

    send: Send


@dataclass(frozen=True, slots=True)
class RunStarted:
    """The agent has started on the run. The turn is not blamed for a crash before this point."""


@dataclass(frozen=True, slots=True)
class StepFinished:
    """The agent has finished a step of its work, such as a command."""


@dataclass(frozen=True, slots=True)
class Stalled:
    """The agent has been silent for too long, with no command running and no request open."""


@dataclass(frozen=True, slots=True)
class Stop:
    """A person has sent /stop, or pressed the Stop button."""


@dataclass(frozen=True, slots=True)
class RuntimeFailure:
    """The runtime cannot continue the turn, for example because its workspace is missing."""

    notice: Notice  # for the chat
    error: str  # for the database


@dataclass(frozen=True, slots=True)
class AccessRevoked:
    """The sender of some of the turn's input is no longer allowed, so the turn ends silently."""

    inputs: tuple[int, ...]  # that sender's input
    reason: str


@dataclass(frozen=True, slots=True)
class Restarted:
    """The bot has restarted while the turn was open."""

    crashed: bool  # an orderly shutdown does not use up a recovery
    only_turn: bool = True  # no other turn was open, so a crash is likely this one's fault


@dataclass(frozen=True, slots=True)
class DiedAmongOthers(Died):
    """The agent died while it also had other work, so this turn may not be the cause."""


Event = (
    InputAdded
    | ContinuationPending
    | MessageCalled
    | ImageProduced
    | DeliverySettled
    | DeliveryDelayed
    | FinalOverdue
    | RunStarted
    | StepFinished
    | Stalled
    | Stop
    | RuntimeFailure
    | AccessRevoked
    | Restarted
    | Seen
    | Said
    | Ended
    | Died
)
