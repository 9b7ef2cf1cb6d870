"""The messages that the engine and an agent exchange.

The engine sends *orders*, such as `Start`. The agent answers with *events*, such as `ToolCall` and
`Ended`, each wrapped in a numbered `Report`. All are plain data, so that the agent can run in
another process or on a worker (see `serialization.py`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any, Protocol

from .approval import Approval, Grant
from .messages import Role
from .notice import Notice

# Values inside orders


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that the model may call. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Toolset:
    """A group of tools that share a namespace."""

    namespace: str
    description: str
    tools: tuple[Tool, ...]
    prefix: str = ""  # goes before the tools' names if the model does not support namespaces


@dataclass(frozen=True, slots=True)
class ToolResult:
    ok: bool
    text: str
    images: tuple[str, ...] = ()  # data URLs
    in_doubt: bool = False  # the call was sent and got no answer, so it may have taken effect


@dataclass(frozen=True, slots=True)
class Input:
    """A message or event for the model to read.

    The engine may give the same input more than once, but the agent adds it to a thread only once.
    """

    id: int
    text: str
    images: tuple[str, ...] = ()  # paths
    key: str = ""  # tells two inputs apart if a restored backup has reused an id
    skill: str | None = None  # the skill that the person asked for by name
    files: tuple[str, ...] = ()  # the paths of all attachments

    @property
    def text_without_note(self) -> str:
        """The text without the note that the runtime appends only on the first attempt."""
        return self.text.partition("\n<lastword>")[0]


@dataclass(frozen=True, slots=True)
class Setup:
    """The thread, folder, instructions, tools and model with which the agent is to work."""

    thread: str | None  # None starts a new thread
    workspace: Path
    instructions: str
    toolsets: tuple[Toolset, ...]
    model: str | None = None
    effort: str | None = None
    grants: tuple[Grant, ...] = ()
    outdated: bool = False  # the thread was opened with another workspace, instructions or tools
    title: str = ""  # the turn's first words, for a thread that has no name yet
    # Set for a guest's run. Without approval, such a run changes nothing and uses none of the
    # user's credentials or servers. It cannot reach commands that other runs have left running.
    read_only: bool = False
    conversation: str = ""  # the address. A guest's run reads only this conversation's attachments
    # Set in the assistant profile. The model gets these instructions and toolsets and nothing else:
    # no shell, no files, and nothing that tells it about the machine, not even `workspace`.
    assistant: bool = False
    # Set for /plan. The run reads what a member's run reads, and writes only temporary files. It
    # cannot reach commands or sub-agents that other runs have left running.
    planning: bool = False

    @property
    def is_narrowed(self) -> bool:
        """Whether the run has less access than usual, as a guest's or a plan's has."""
        return self.read_only or self.planning


# Orders. If an order has an `id`, every report that answers it carries that id.


@dataclass(frozen=True, slots=True)
class Start:
    """Start a run. Every run ends in exactly one `Ended` or `Died`, even if it is aborted."""

    id: str
    conversation: str
    turn: int  # a reminder or a recovery is a further run of the same turn
    setup: Setup
    inputs: tuple[Input, ...]
    note: str = ""  # text from the runtime, which goes before the input
    recovers: bool = False  # an earlier run of this turn was cut off
    # If set, the run is a code review of what this text names, or of all uncommitted changes if
    # it is empty. A review is never steered, and its closing `Said` is sent as the final.
    review: str | None = None
    hold_writes: bool = False  # each command and edit must wait for the reply to a `WriteWanted`


@dataclass(frozen=True, slots=True)
class Steer:
    """Add input to a run in progress.

    The engine gives any input that the agent does not report as `Seen` again in a later run.
    """

    run: str
    inputs: tuple[Input, ...]


@dataclass(frozen=True, slots=True)
class Reply:
    """Answer a `ToolCall`, an `ApprovalWanted`, a `QuestionAsked` or a `TranscriptWanted`.

    The model request that follows a reply must include the input of every earlier `Steer`.

    If nobody answered an approval, the reply is not `ok`, and its `text` tells the model why. An
    agent that can be steered has been given that text in a `Steer` already.
    """

    run: str
    to: str  # the id of the event that it answers
    ok: bool
    text: str = ""
    images: tuple[str, ...] = ()  # data URLs
    releases: bool = False  # keep the result, and end the run with no further model request
    granted: bool = False  # the approval holds for the whole conversation


@dataclass(frozen=True, slots=True)
class Abort:
    """End a run or a compaction now, with its commands and sub-agents."""

    run: str


@dataclass(frozen=True, slots=True)
class Compact:
    """Shorten a thread's history, between turns. The agent answers with `Ended`.

    If a new thread replaces the old one, the agent first reports it as `Opened`.
    """

    id: str
    conversation: str
    setup: Setup


@dataclass(frozen=True, slots=True)
class Close:
    """Stop a conversation's background commands and sub-agents. The answer is `Closed`."""

    id: str
    conversation: str
    command: str | None = None  # if set, stop only the `BackgroundStarted` command with this id


@dataclass(frozen=True, slots=True)
class ListModels:
    """List the models that the agent can use. The answer is `Models`."""

    id: str


@dataclass(frozen=True, slots=True)
class ReadLimits:
    """Read how much of the account's usage limits is used. The answer is `Limits`."""

    id: str


@dataclass(frozen=True, slots=True)
class ListSkills:
    """List the skills that are available in a workspace. The answer is `Skills`."""

    id: str
    workspace: Path


@dataclass(frozen=True, slots=True)
class ListCliThreads:
    """List the threads that were started in the agent's own CLI in a workspace.

    The answer is `CliThreads`. It may include a copy that `HandOff` made, but never a thread
    in which any bot holds a conversation.
    """

    id: str
    workspace: Path


@dataclass(frozen=True, slots=True)
class CopyIn:
    """Copy a thread of the agent's own CLI for the chat to continue. The answer is `CopiedIn`."""

    id: str
    conversation: str
    setup: Setup  # of the new thread
    thread: str  # the id of a `CliThread`, which stays unchanged


@dataclass(frozen=True, slots=True)
class HandOff:
    """Copy the setup's thread for the agent's own CLI. The answer is `HandedOff`.

    The copy shows sent answers as ordinary assistant messages, and has none of the bot's tools. A
    run may be in progress in the original thread meanwhile.
    """

    id: str
    conversation: str
    setup: Setup


# The agent may also answer a request with an `Ended` that has a failure. The chat sees its detail.
Request = Compact | Close | ListModels | ReadLimits | ListSkills | ListCliThreads | CopyIn | HandOff
Order = Start | Steer | Reply | Abort | Request


# Events of a run


@dataclass(frozen=True, slots=True)
class Queued:
    """The run is waiting for a worker, until `Placed` follows. The wait is not a stall."""

    notice: Notice | None = None  # for the chat


@dataclass(frozen=True, slots=True)
class Placed:
    """A worker has taken the run."""

    worker: str
    agent: str
    moved_from: str | None = None  # the worker that had the conversation until now


@dataclass(frozen=True, slots=True)
class WriteWanted:
    """A command or edit is about to begin. The `Reply` comes once the checkpoint is up to date."""

    id: str
    step: str = ""  # the id of its `WorkStep`, if the agent knows that already


@dataclass(frozen=True, slots=True)
class NoCheckpoint:
    """The run is about to work without a checkpoint, so its changes cannot be undone."""

    reason: str  # one plain sentence


@dataclass(frozen=True, slots=True)
class Opened:
    """The run works in this thread. The conversation's next `Setup` will name it."""

    thread: str
    model: str
    was_held: bool = False  # another program had the setup's thread open, so this is a copy
    folder: str = ""  # a worker adds the workspace's path on its machine, which the bot lacks


@dataclass(frozen=True, slots=True)
class Seen:
    """The inputs with these ids are part of the request for the model's next response."""

    inputs: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Requested:
    """The agent has sent a request to the model."""


@dataclass(frozen=True, slots=True)
class Responded:
    """The model's response is complete. Until the next request, the time belongs to its tools."""


@dataclass(frozen=True, slots=True)
class Usage:
    """The tokens that one model request used."""

    input_tokens: int
    cached_input_tokens: int
    output_tokens: int


@dataclass(frozen=True, slots=True)
class ContextUsed:
    """How full the model's context is after a request, for /status."""

    tokens: int
    window: int | None = None  # the size of the model's context window


@dataclass(frozen=True, slots=True)
class ToolCall:
    """The model calls one of the bot's tools. The engine answers with a `Reply`."""

    id: str
    namespace: str
    name: str
    arguments: Any


@dataclass(frozen=True, slots=True)
class Said:
    """The model wrote text outside a tool call: its answer if `closing`, or else commentary."""

    text: str
    closing: bool


@dataclass(frozen=True, slots=True)
class WorkStep:
    """A step of the agent's own work, such as a shell command, has started or finished."""

    id: str
    kind: str
    text: str
    ok: bool | None = None  # None while it runs
    exit_code: int | None = None
    output: str = ""
    only_reads: bool = False  # so /undo leaves alone what changes meanwhile


@dataclass(frozen=True, slots=True)
class StepOutput:
    """The end of what a running `WorkStep` has printed so far. It is shown, and never stored."""

    id: str
    text: str


@dataclass(frozen=True, slots=True)
class Checklist:
    """The steps in which the model means to do its task. It replaces the previous list."""

    steps: tuple[str, ...]
    current: int  # the index of the first step that is not done, or the number of steps


class FailureKind(StrEnum):
    LOGIN = "login"
    USAGE_LIMIT = "usage_limit"
    NO_CREDIT = "no_credit"
    RATE_LIMIT = "rate_limit"
    CONTEXT_FULL = "context_full"
    UNKNOWN_MODEL = "unknown_model"
    UNREACHABLE = "unreachable"
    TIMEOUT = "timeout"  # the provider took the request, and then sent nothing for too long
    SERVER = "server"
    CONTENDED = "contended"  # the prompt was merged into a turn that the agent began by itself
    CANNOT_START = "cannot_start"  # the agent, or its sandbox
    OTHER = "other"


@dataclass(frozen=True, slots=True)
class Failure:
    """An error of the model's provider or of the agent."""

    kind: FailureKind
    detail: str  # one plain sentence
    will_retry: bool = False
    notice: str | None = None  # Markdown to show in the chat in place of the usual notice
    worker: str | None = None  # where it happened, if on a worker. The bot sets this
    resets_at: float | None = None  # when a limit resets, in seconds since the epoch


@dataclass(frozen=True, slots=True)
class Ended:
    """The run or request is over."""

    failure: Failure | None = None
    intact: bool = True  # every tool result is known to be in the history


@dataclass(frozen=True, slots=True)
class Died:
    """The run was cut off, and the engine may recover it."""


@dataclass(frozen=True, slots=True)
class Alive:
    """A heartbeat, which shows that the run has not stalled. Any other event shows that too."""


@dataclass(frozen=True, slots=True)
class Picture:
    """An image that the agent made for the person to see. It is sent as progress."""

    name: str
    content: bytes


@dataclass(frozen=True, slots=True)
class Question:
    """A question for a person in the chat, with optional answers to choose from."""

    text: str
    options: tuple[str, ...] = ()
    typed: bool = True  # the person may type an answer instead of choosing an option


@dataclass(frozen=True, slots=True)
class ApprovalWanted:
    """The agent waits for a person to allow an action. The `Reply` is `ok` if they do."""

    id: str
    approval: Approval


@dataclass(frozen=True, slots=True)
class QuestionAsked:
    """The agent waits for an answer: the text of the `Reply`, which is not `ok` if none comes."""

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
    """The agent needs the recent conversation for a new thread. It is the text of the `Reply`."""

    id: str


# Answers to requests


@dataclass(frozen=True, slots=True)
class Model:
    id: str
    efforts: tuple[str, ...]  # the levels of reasoning effort that the model supports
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
    default: str | None = None  # the model that runs if none is chosen, which may be unlisted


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
    """The command that opens the copy, to be run in the workspace. The runtime quotes it."""

    command: tuple[str, ...]  # the program by its full path, and its arguments
    environment: tuple[tuple[str, str], ...] = ()  # it goes to the chat, so it holds no secret
    workspace: Path | None = None  # a worker adds this, since the bot does not know its folders


# Events that answer no order


@dataclass(frozen=True, slots=True)
class Ready:
    """The agent can work. The bot counts as started once its default agent has said so."""


@dataclass(frozen=True, slots=True)
class Down:
    """The agent cannot work just now, and will report `Ready` when it can. It still gets orders.

    Its background commands count as lost.
    """

    cause: str | None = None  # with the fix, if a person must act


@dataclass(frozen=True, slots=True)
class BackgroundUsage:
    """Tokens were used outside any run: by sub-agents, compaction or a turn that has ended."""

    conversation: str
    usage: Usage


@dataclass(frozen=True, slots=True)
class BackgroundStarted:
    """The model left a command running in the background. A later event says how it ends."""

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
    | WriteWanted
    | NoCheckpoint
    | Opened
    | Seen
    | Requested
    | Responded
    | Usage
    | ContextUsed
    | ToolCall
    | Said
    | WorkStep
    | StepOutput
    | Checklist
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
# The last event about an order
TerminalEvent = Ended | Died | Models | Limits | Closed | Skills | CliThreads | CopiedIn | HandedOff


@dataclass(frozen=True, slots=True)
class Report:
    """An event with a sequence number, which lets the engine ignore duplicates."""

    number: int  # counts up from 1
    event: AgentEvent
    order_id: str | None = None  # of the run or request that the event belongs to


class AgentError(Exception):
    """The agent could not do what was asked. The message may be shown in a chat."""


class McpTools(Protocol):
    """The tools of the MCP servers that are configured under `[sources]`."""

    def toolsets(self) -> Sequence[Toolset]: ...

    def required_role(self, call: ToolCall) -> Role: ...

    def is_repeatable(self, call: ToolCall) -> bool: ...

    def is_read_only(self, call: ToolCall) -> bool: ...

    async def call(self, call: ToolCall) -> ToolResult:
        """Execute a tool call. A failure is returned as a result, and never raised."""
