"""The messages that the bot and a worker exchange, in addition to agent orders and events."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, get_args

from ..types.agent import AgentEvent, Order
from ..types.agent_base import AgentAbilities
from ..types.serialization import Codec
from .config import WorkerOptions

VERSION = version("lastword")
VERSION_HEADER = "Lastword-Version"


def request_headers(options: WorkerOptions) -> dict[str, str]:
    """Return the HTTP headers with which a worker authenticates to the bot."""
    return {"Authorization": f"Bearer {options.token.get_secret_value()}", VERSION_HEADER: VERSION}


@dataclass(frozen=True, slots=True)
class AgentInfo:
    name: str
    title: str
    abilities: AgentAbilities
    prompt: str


# From a worker


@dataclass(frozen=True, slots=True)
class Hello:
    """A worker's first message, which says what it can do.

    The bot stores the last one of each project, so its class and field names must not change.
    """

    name: str
    projects: dict[str, str]  # the folder of each project, by name
    agents: tuple[AgentInfo, ...]  # the default agent first
    runs: int  # how many runs the worker can do at once


@dataclass(frozen=True, slots=True)
class Claim:
    """The worker got this ticket from Temporal. The bot answers with its `Start`, or `Rejected`."""

    ticket: str


@dataclass(frozen=True, slots=True)
class Draining:
    """The worker wants to stop. It takes no new turn, and waits for `ShutdownAllowed`."""


@dataclass(frozen=True, slots=True)
class CallResult:
    """The answer to a `Call`."""

    value: Any = None


@dataclass(frozen=True, slots=True)
class BadFile:
    """The answer to `SendFile` if the file cannot be sent. The fields are those of `BadCall`."""

    key: str
    slots: dict[str, str]


# From the bot


@dataclass(frozen=True, slots=True)
class Welcome:
    """The bot accepts a worker's `Hello`."""

    projects: tuple[str, ...]  # the bot's `workers.projects`


@dataclass(frozen=True, slots=True)
class RunGit:
    """The bot asks the worker to call a method of `Git`."""

    method: str
    workspace: Path
    name: str | None = None
    taken: tuple[Path, ...] | None = None
    fetch: bool = False


@dataclass(frozen=True, slots=True)
class UseCheckpoints:
    """The bot asks the worker to undo, redo or show a conversation's last turn."""

    action: Literal["undo", "redo", "diff"]
    workspace: Path
    conversation: str
    request: str = ""  # as for `Checkpoints.restore`


@dataclass(frozen=True, slots=True)
class SendFile:
    """The bot asks the worker to upload a file that the model wants to send."""

    workspace: Path
    name: str
    limit: int
    guest_of: str | None  # the conversation, if the turn that sends the file is a guest's


@dataclass(frozen=True, slots=True)
class DeleteConversations:
    """The bot asks the worker to delete all that it keeps of these conversations."""

    threads: dict[str, list[str]]  # as for `Agent.delete_conversations`


@dataclass(frozen=True, slots=True)
class ShutdownAllowed:
    """The draining worker has no turns left, and may exit."""


# From either


@dataclass(frozen=True, slots=True)
class Rejected:
    """The negative answer to a `Hello`, a `Claim` or a `Call`."""

    reason: str = ""


Call = RunGit | UseCheckpoints | SendFile | DeleteConversations
ControlMessage = (
    Hello
    | Claim
    | Draining
    | CallResult
    | BadFile
    | Welcome
    | RunGit
    | UseCheckpoints
    | SendFile
    | DeleteConversations
    | ShutdownAllowed
    | Rejected
)
Body = ControlMessage | Order | AgentEvent
CODEC = Codec(get_args(Body))


@dataclass(frozen=True, slots=True)
class Frame:
    """One message on the WebSocket, with its routing information."""

    body: Body
    ref: str = ""  # the id of the order, ticket or call that the message belongs to
    agent: str = ""  # the name of the worker's agent that it is for or from
