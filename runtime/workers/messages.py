"""What the bot and a worker say to each other, beside an agent's orders and news."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from ..types.agent import AgentEvent, Order
from ..types.agent_base import AgentAbilities
from ..types.serialization import Codec
from .config import WorkerOptions

VERSION = version("lastword")
VERSION_HEADER = "Lastword-Version"


def credentials(options: WorkerOptions) -> dict[str, str]:
    """The headers of each request to the bot."""
    return {"Authorization": f"Bearer {options.token.get_secret_value()}", VERSION_HEADER: VERSION}


@dataclass(frozen=True, slots=True)
class AgentInfo:
    """One of a worker's agents."""

    name: str
    title: str
    abilities: AgentAbilities
    prompt: str


# From a worker


@dataclass(frozen=True, slots=True)
class Hello:
    name: str
    projects: dict[str, str]  # each with its folder there
    agents: tuple[AgentInfo, ...]  # its default first
    runs: int  # how many it does at once


@dataclass(frozen=True, slots=True)
class Claim:
    """Temporal gave it this ticket. The answer is a `Start` about the ticket, or `Refused`."""

    ticket: str


@dataclass(frozen=True, slots=True)
class Leaving:
    """It takes no new turn, and waits for `Farewell`."""


@dataclass(frozen=True, slots=True)
class Done:
    """The answer to `RunGit` or `SendFile`."""

    value: Any = None


@dataclass(frozen=True, slots=True)
class BadFile:
    """The answer to `SendFile` for a file that may not be sent, as in `BadCall`."""

    key: str
    slots: dict[str, str]


# From the bot


@dataclass(frozen=True, slots=True)
class Welcome:
    projects: tuple[str, ...]  # those that the bot has workers for


@dataclass(frozen=True, slots=True)
class RunGit:
    method: str  # of `Git`
    workspace: Path
    name: str | None = None
    taken: tuple[Path, ...] | None = None
    fetch: bool = False


@dataclass(frozen=True, slots=True)
class SendFile:
    """Upload a file that the model named."""

    workspace: Path
    name: str
    limit: int
    guest_of: str | None  # the conversation, if the turn that sends the file is a guest's


@dataclass(frozen=True, slots=True)
class Farewell:
    """None of its turns is left."""


# From either


@dataclass(frozen=True, slots=True)
class Refused:
    """The answer to a `Hello`, a `Claim` or a `RunGit`."""

    why: str = ""


Own = Hello | Claim | Leaving | Done | BadFile | Welcome | RunGit | SendFile | Farewell | Refused
Body = Own | Order | AgentEvent
CODEC = Codec(get_args(Body))


@dataclass(frozen=True, slots=True)
class Frame:
    body: Body
    about: str = ""  # the exchange, ticket or call that it belongs to
    agent: str = ""  # which of the worker's it is for, or from
