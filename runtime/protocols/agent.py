"""What the engine needs from an agent. Nothing here is particular to Codex."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from runtime.protocols.approval import Approval, Grant, Verdict

# What the agent is given


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    schema: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Toolset:
    namespace: str
    description: str
    tools: tuple[Tool, ...]


@dataclass(frozen=True, slots=True)
class ToolResult:
    ok: bool
    text: str
    images: tuple[str, ...] = ()  # data URLs


@dataclass(frozen=True, slots=True)
class Input:
    """The agent puts an id into a thread's history once, however often it is given."""

    id: int
    text: str
    images: tuple[str, ...] = ()  # paths


@dataclass(frozen=True, slots=True)
class Setup:
    thread: str | None  # None starts a new one
    workspace: Path
    instructions: str
    toolsets: tuple[Toolset, ...]
    model: str | None
    effort: str | None
    grants: tuple[Grant, ...]
    seed: Callable[[], Awaitable[str]]  # what a new thread is told first


# What it reports about a run


@dataclass(frozen=True, slots=True)
class Opened:
    thread: str
    model: str


@dataclass(frozen=True, slots=True)
class Seen:
    """The model's next response is written with these inputs in view."""

    inputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Requested:
    """A model request left."""


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int
    cached_input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    namespace: str
    name: str
    arguments: Any


@dataclass(frozen=True, slots=True)
class Said:
    """Plain prose. It is `closing` if it is the model's answer, not its commentary."""

    text: str
    closing: bool


@dataclass(frozen=True, slots=True)
class WorkStep:
    id: str
    kind: str
    text: str
    ok: bool | None = None  # None while it runs
    exit_code: int | None = None
    output: str = ""


class Trouble(StrEnum):
    LOGIN = "login"
    USAGE_LIMIT = "usage_limit"
    RATE_LIMIT = "rate_limit"
    CONTEXT_FULL = "context_full"
    UNKNOWN_MODEL = "unknown_model"
    NO_PROJECT = "no_project"
    UNREACHABLE = "unreachable"
    SERVER = "server"
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Failure:
    trouble: Trouble
    detail: str  # one plain sentence
    will_retry: bool = False


@dataclass(frozen=True, slots=True)
class Ended:
    failure: Failure | None = None
    intact: bool = True  # every tool result is known to be in the history


@dataclass(frozen=True, slots=True)
class Died:
    pass


@dataclass(frozen=True, slots=True)
class Stalled:
    """No sign of life, with no command running and no call or question waiting."""


RunEvent = (
    Opened
    | Seen
    | Requested
    | Usage
    | ToolCall
    | Said
    | WorkStep
    | Failure
    | Ended
    | Died
    | Stalled
)


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    options: tuple[str, ...] = ()
    typed: bool = True  # a typed answer will do


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    efforts: tuple[str, ...]
    default: bool


@dataclass(frozen=True, slots=True)
class Allowance:
    """One window of the account's usage limit."""

    used_percent: float
    window_minutes: int | None
    resets_at: float | None


class AgentError(Exception):
    """The agent could not do what was asked. The message is fit for a chat."""


class RunListener(Protocol):
    def notify(self, event: RunEvent) -> None: ...

    async def approve(self, approval: Approval) -> Verdict:
        """Cancelled if the agent stops waiting."""

    async def ask(self, question: Question) -> str | None:
        """None if nobody answers. Cancelled if the agent stops waiting."""

    def offer(self, question: Question) -> None:
        """A question that the agent does not wait for. Its answer comes as new input."""


class SessionListener(Protocol):
    """What belongs to the conversation rather than to one of its turns."""

    def charge(self, usage: Usage) -> None:
        """All usage: the turns' own, and that of sub-agents, compaction and ended turns."""

    def finished_late(self, command: WorkStep) -> None:
        """A background command ended, and the model has not read its result."""


class Run(Protocol):
    """One stretch of the agent's work. No method waits, and none fails."""

    def steer(self, inputs: Sequence[Input]) -> None:
        """Input that is not reported as `Seen` did not reach the model."""

    def reply(self, call: str, result: ToolResult) -> None: ...

    def release(self) -> None:
        """End once the replies are in the history, with no further model request."""

    def abort(self) -> None:
        """End now, with the turn's commands and sub-agents."""


class Session(Protocol):
    """The agent's side of one conversation. Its runs take place one after another."""

    def start(
        self, turn: int, setup: Setup, note: str, inputs: Sequence[Input], listener: RunListener
    ) -> Run:
        """The listener hears nothing before this returns."""

    async def compact(self, setup: Setup) -> None:
        """Raises `AgentError`. Cancelling it stops the agent too."""

    def stop_background(self) -> int:
        """End the commands and sub-agents that earlier turns left running. Says how many."""


class Agent(Protocol):
    @property
    def up(self) -> bool: ...

    async def run(self) -> None:
        """Until cancelled. Raises `LastwordError` if it is not fit for work at its start."""

    async def connected(self) -> object:
        """Waits until it is up."""

    def session(self, listener: SessionListener) -> Session: ...

    async def models(self) -> Sequence[Model]:
        """Raises `AgentError`."""

    async def allowances(self) -> Sequence[Allowance]:
        """Empty if the account has no such limits, or they cannot be read."""


class Toolbox(Protocol):
    """Tools beside `message`: those of the MCP sources."""

    def toolsets(self) -> Sequence[Toolset]: ...

    async def call(self, call: ToolCall) -> ToolResult:
        """A failure is a result, not an error."""
