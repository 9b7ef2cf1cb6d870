"""What the engine needs from an agent: it takes orders, and gives one numbered stream of reports.

Both are plain data, so that they can cross a pipe (`lastword.runtime.types.serialization`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from .approval import Approval, Grant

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
    prefix: str = ""  # for its tools' names, where there are no namespaces


@dataclass(frozen=True, slots=True)
class ToolResult:
    ok: bool
    text: str
    images: tuple[str, ...] = ()  # data URLs
    in_doubt: bool = False  # the call was sent and got no answer, so it may have taken effect


@dataclass(frozen=True, slots=True)
class Input:
    """The agent puts an id into a thread's history once, however often it is given."""

    id: int
    text: str
    images: tuple[str, ...] = ()  # paths
    key: str = ""  # tells it from other input, where a restored backup gives out its id again
    skill: str | None = None  # one from `Skills`, which the person asked for by name
    files: tuple[str, ...] = ()  # the paths of all its attachments, which its text names too

    @property
    def text_without_note(self) -> str:
        """Without a note that the runtime adds only the first time that it is given."""
        return self.text.partition("\n<lastword>")[0]


@dataclass(frozen=True, slots=True)
class Setup:
    thread: str | None  # None starts a new one
    workspace: Path
    instructions: str
    toolsets: tuple[Toolset, ...]
    model: str | None = None
    effort: str | None = None
    grants: tuple[Grant, ...] = ()
    outdated: bool = False  # the thread was opened with another workspace, instructions or tools
    title: str = ""  # the turn's first words, for a thread that has no name yet
    # A guest's run. Unless it is approved, it changes nothing and uses none of the user's
    # credentials or servers. It cannot reach what other runs of the thread have left running.
    read_only: bool = False
    conversation: str = ""  # its address. A guest's run reads only this conversation's attachments


# Orders. Each that has an `id` begins an exchange, and the reports about it carry that id.


@dataclass(frozen=True, slots=True)
class Start:
    """Begins a run: one stretch of work. It ends in one `Ended` or `Died`, aborted or not."""

    id: str
    conversation: str
    turn: int  # a reminder or a recovery is a further run of the same turn
    setup: Setup
    inputs: tuple[Input, ...]
    note: str = ""  # the runtime's own words, which go before the input
    recovers: bool = False  # an earlier run of this turn was cut off
    # The run is the agent's own review: of what this says, or if it is empty, of all that is not
    # committed. It is never steered, and its closing `Said` is sent as the final.
    review: str | None = None


@dataclass(frozen=True, slots=True)
class Steer:
    """Input that is not reported as `Seen` did not reach the model, and is given again later."""

    run: str
    inputs: tuple[Input, ...]


@dataclass(frozen=True, slots=True)
class Reply:
    """To a `ToolCall`, an `ApprovalWanted`, a `QuestionAsked` or a `TranscriptWanted`.

    The model request that it starts must hold the input of every earlier `Steer`.

    If nobody answered an approval, the reply is not `ok`, and its `text` tells the model why. An
    agent that can be steered has been given that text in a `Steer` already.
    """

    run: str
    to: str
    ok: bool
    text: str = ""
    images: tuple[str, ...] = ()  # data URLs
    releases: bool = False  # keep the result, and end the run with no further model request
    granted: bool = False  # an approval holds for the whole conversation


@dataclass(frozen=True, slots=True)
class Abort:
    """End a run or a compaction now, with its commands and sub-agents."""

    run: str


@dataclass(frozen=True, slots=True)
class Compact:
    """Shorten the thread. It comes between turns, and ends in `Ended`.

    Before that, `Opened` names the thread that takes its place, if there is one.
    """

    id: str
    conversation: str
    setup: Setup


@dataclass(frozen=True, slots=True)
class Close:
    """End what the conversation's earlier turns left running. It ends in `Closed`."""

    id: str
    conversation: str
    command: str | None = (
        None  # only this one, of those that the agent reported as `BackgroundStarted`
    )


@dataclass(frozen=True, slots=True)
class ListModels:
    """It ends in `Models`, or in `Ended` with a failure."""

    id: str


@dataclass(frozen=True, slots=True)
class ReadLimits:
    """It ends in `Limits`."""

    id: str


@dataclass(frozen=True, slots=True)
class ListSkills:
    """It ends in `Skills`."""

    id: str
    workspace: Path


@dataclass(frozen=True, slots=True)
class ListCliThreads:
    """What was begun in the agent's own CLI in this folder. It ends in `CliThreads`.

    A thread that holds a conversation of any bot is never among them.
    """

    id: str
    workspace: Path


@dataclass(frozen=True, slots=True)
class CopyIn:
    """Make a thread that goes on from one of `CliThreads`, which stays as it is.

    It ends in `CopiedIn`.
    """

    id: str
    conversation: str
    setup: Setup  # of the new thread
    thread: str


@dataclass(frozen=True, slots=True)
class HandOff:
    """Copy the setup's thread for the agent's own CLI. It ends in `HandedOff`.

    In the copy, answers read as answers, and no tool of the bot's is on offer. A run may be at work
    in the thread meanwhile.
    """

    id: str
    conversation: str
    setup: Setup


# Each of these may also end in `Ended` with a failure, whose detail the chat is told.
Request = Compact | Close | ListModels | ReadLimits | ListSkills | ListCliThreads | CopyIn | HandOff
Order = Start | Steer | Reply | Abort | Request


# News of a run


@dataclass(frozen=True, slots=True)
class Queued:
    """The run waits for a worker, until it is `Placed`. That is no stall."""

    notice: str | None = None  # Markdown for the chat


@dataclass(frozen=True, slots=True)
class Placed:
    worker: str
    agent: str
    moved_from: str | None = None  # the worker that had the conversation until now


@dataclass(frozen=True, slots=True)
class Opened:
    """The thread that the run works in. The conversation's next `Setup` names it."""

    thread: str
    model: str
    was_held: bool = False  # another program had the setup's thread open, so this is a copy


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
class ContextUsed:
    """How full the model's context is after a request, for /status."""

    tokens: int
    window: int | None = None  # the most that it holds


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


class FailureKind(StrEnum):
    LOGIN = "login"
    USAGE_LIMIT = "usage_limit"
    NO_CREDIT = "no_credit"
    RATE_LIMIT = "rate_limit"
    CONTEXT_FULL = "context_full"
    UNKNOWN_MODEL = "unknown_model"
    UNREACHABLE = "unreachable"
    SERVER = "server"
    CONTENDED = "contended"  # the prompt was merged into a turn that the agent began by itself
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Failure:
    kind: FailureKind
    detail: str  # one plain sentence
    will_retry: bool = False
    notice: str | None = None  # Markdown for the chat, where the agent knows the next step best


@dataclass(frozen=True, slots=True)
class Ended:
    failure: Failure | None = None
    intact: bool = True  # every tool result is known to be in the history


@dataclass(frozen=True, slots=True)
class Died:
    """The run was cut off, and may be taken up again."""


@dataclass(frozen=True, slots=True)
class Alive:
    """A sign of life with nothing to tell. Any other report is one too."""


@dataclass(frozen=True, slots=True)
class Picture:
    """One that the agent made for the person to see. It is sent as progress."""

    name: str
    content: bytes


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    options: tuple[str, ...] = ()
    typed: bool = True  # a typed answer will do


@dataclass(frozen=True, slots=True)
class ApprovalWanted:
    id: str
    approval: Approval


@dataclass(frozen=True, slots=True)
class QuestionAsked:
    """The reply's text is the answer. It is not `ok` if nobody answers."""

    id: str
    question: Question


@dataclass(frozen=True, slots=True)
class AsyncQuestion:
    """A question that the agent does not wait for. Its answer comes as new input."""

    question: Question


@dataclass(frozen=True, slots=True)
class Withdrawn:
    """The agent no longer waits for this approval or question."""

    id: str


@dataclass(frozen=True, slots=True)
class TranscriptWanted:
    """For a new thread. The reply's text is the recent conversation, ready for the model."""

    id: str


# News of the other exchanges


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    efforts: tuple[str, ...]
    default: bool


@dataclass(frozen=True, slots=True)
class RateLimitWindow:
    """One window of the account's usage limit."""

    used_percent: float
    window_minutes: int | None
    resets_at: float | None


@dataclass(frozen=True, slots=True)
class Models:
    models: tuple[Model, ...]
    default: str | None = None  # what runs if none is chosen. The settings may name an unlisted one


@dataclass(frozen=True, slots=True)
class Limits:
    windows: tuple[RateLimitWindow, ...]  # empty if the account has none, or they cannot be read


@dataclass(frozen=True, slots=True)
class Closed:
    count: int  # of the commands and sub-agents that were ended


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str


@dataclass(frozen=True, slots=True)
class Skills:
    skills: tuple[Skill, ...]


@dataclass(frozen=True, slots=True)
class CliThread:
    id: str  # at most 40 bytes, so that it fits in a button
    title: str  # its name, or its first words
    used_at: float


@dataclass(frozen=True, slots=True)
class CliThreads:
    threads: tuple[CliThread, ...]  # the newest first


@dataclass(frozen=True, slots=True)
class CopiedIn:
    thread: str


@dataclass(frozen=True, slots=True)
class HandedOff:
    """What opens the copy, when it is run in the workspace. The runtime quotes it for a shell."""

    command: tuple[str, ...]  # the program by its full path, and its arguments
    environment: tuple[tuple[str, str], ...] = ()  # it goes to the chat, so it holds no secret
    workspace: Path | None = None  # a worker adds this, since the bot does not know its folders


# News that belongs to no exchange


@dataclass(frozen=True, slots=True)
class Ready:
    """The agent can work. The bot counts as started once its default agent has said so."""


@dataclass(frozen=True, slots=True)
class Down:
    """The agent cannot work just now, and will say `Ready` when it can. Orders still come.

    The commands that it had left running count as lost.
    """


@dataclass(frozen=True, slots=True)
class BackgroundUsage:
    """Usage that is no run's own: that of sub-agents, compaction and turns that have ended."""

    conversation: str
    usage: Usage


@dataclass(frozen=True, slots=True)
class BackgroundStarted:
    """The model went on without this command. One more event says how the command ends."""

    conversation: str
    command: WorkStep


@dataclass(frozen=True, slots=True)
class BackgroundDismissed:
    """A background command needs no report: the model has read its result, or it was stopped."""

    conversation: str
    command: str  # its id


@dataclass(frozen=True, slots=True)
class BackgroundLost:
    """A background command ended with the process that ran it, though the agent is not `Down`."""

    conversation: str
    command: str  # its id


@dataclass(frozen=True, slots=True)
class BackgroundFinished:
    """A background command ended, and the model has not read its result."""

    conversation: str
    command: WorkStep


AgentEvent = (
    Queued
    | Placed
    | Opened
    | Seen
    | Requested
    | Usage
    | ContextUsed
    | ToolCall
    | Said
    | WorkStep
    | Picture
    | Failure
    | Alive
    | ApprovalWanted
    | QuestionAsked
    | AsyncQuestion
    | Withdrawn
    | TranscriptWanted
    | Ended
    | Died
    | Models
    | Limits
    | Closed
    | Skills
    | CliThreads
    | CopiedIn
    | HandedOff
    | Ready
    | Down
    | BackgroundUsage
    | BackgroundStarted
    | BackgroundDismissed
    | BackgroundLost
    | BackgroundFinished
)
ConversationEvent = (
    BackgroundUsage | BackgroundStarted | BackgroundDismissed | BackgroundLost | BackgroundFinished
)
# What ends an exchange
TerminalEvent = Ended | Died | Models | Limits | Closed | Skills | CliThreads | CopiedIn | HandedOff


@dataclass(frozen=True, slots=True)
class Report:
    number: int  # counts up from 1. One that is not above the last is a repeat, and is ignored
    news: AgentEvent
    about: str | None = None  # the id of the order that began the exchange


class AgentError(Exception):
    """The agent could not do what was asked. The message is fit for a chat."""


class Toolbox(Protocol):
    """The tools of the MCP sources."""

    def toolsets(self) -> Sequence[Toolset]: ...

    def is_repeatable(self, call: ToolCall) -> bool: ...

    async def call(self, call: ToolCall) -> ToolResult:
        """A failure is a result, not an error."""
