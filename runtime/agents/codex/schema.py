"""Declares the types of the JSON objects that Codex sends, with only the fields that are read.

The names are Codex's own. A test checks the types against the schema of the pinned Codex.
"""

from typing import Any, Literal, NotRequired, TypedDict

# An open-ended document that is passed on whole: Codex's config, a history's item, a form.
Json = dict[str, Any]

# Items


class UserMessage(TypedDict):
    type: Literal["userMessage"]
    id: str
    clientId: str | None


class AsyncQuestion(TypedDict):
    title: str
    options: list[str] | None


class AgentMessage(TypedDict):
    type: Literal["agentMessage"]
    id: str
    text: str
    phase: Literal["commentary", "partial_answer", "final_answer"] | None
    questions: list[AsyncQuestion] | None


class CommandExecution(TypedDict):
    type: Literal["commandExecution"]
    id: str
    status: str
    command: str
    processId: str | None
    aggregatedOutput: str | None
    exitCode: int | None


class PatchChangeKind(TypedDict):
    type: Literal["add", "delete", "update"]
    move_path: NotRequired[str | None]


class FileUpdateChange(TypedDict):
    path: str
    kind: PatchChangeKind
    diff: str


class FileChange(TypedDict):
    type: Literal["fileChange"]
    id: str
    status: str
    changes: list[FileUpdateChange]


class McpToolCall(TypedDict):
    type: Literal["mcpToolCall"]
    id: str
    status: str
    server: str
    tool: str


class CollabAgentToolCall(TypedDict):
    type: Literal["collabAgentToolCall"]
    id: str
    status: str
    tool: str


class WebSearch(TypedDict):
    type: Literal["webSearch"]
    id: str
    query: str


class ImageGeneration(TypedDict):
    type: Literal["imageGeneration"]
    id: str
    status: str
    result: NotRequired[str]  # The image, in base64.
    savedPath: NotRequired[str | None]


class ExitedReviewMode(TypedDict):
    type: Literal["exitedReviewMode"]
    id: str
    review: str


class OtherItem(TypedDict):
    type: Literal[
        "contextCompaction",
        "dynamicToolCall",
        "enteredReviewMode",
        "functionCallOutput",
        "hookPrompt",
        "imageView",
        "plan",
        "reasoning",
        "sleep",
        "subAgentActivity",
    ]
    id: str


ThreadItem = (
    UserMessage
    | AgentMessage
    | CommandExecution
    | FileChange
    | McpToolCall
    | CollabAgentToolCall
    | WebSearch
    | ImageGeneration
    | ExitedReviewMode
    | OtherItem
)

# Notifications


class TurnError(TypedDict):
    message: str
    codexErrorInfo: object  # An error's name, alone or with an HTTP status.
    additionalDetails: NotRequired[str | None]


class Turn(TypedDict):
    id: str
    rootTurnId: NotRequired[str | None]
    status: Literal["inProgress", "completed", "interrupted", "failed"]
    error: TurnError | None


class TurnNotification(TypedDict):
    threadId: str
    turn: Turn


class ItemNotification(TypedDict):
    item: ThreadItem


class OutputDeltaNotification(TypedDict):
    itemId: str
    delta: str


class TurnPlanStep(TypedDict):
    step: str
    status: Literal["pending", "inProgress", "completed"]


class TurnPlanUpdatedNotification(TypedDict):
    plan: list[TurnPlanStep]


class ErrorNotification(TypedDict):
    error: TurnError
    willRetry: bool


class TokenUsageBreakdown(TypedDict):
    inputTokens: int
    cachedInputTokens: int
    outputTokens: int


class ThreadTokenUsage(TypedDict):
    total: TokenUsageBreakdown  # For the whole thread.
    last: TokenUsageBreakdown  # For the latest request.
    modelContextWindow: int | None


class TokenUsageNotification(TypedDict):
    tokenUsage: ThreadTokenUsage


class HookRunSummary(TypedDict):
    id: str
    eventName: str
    status: str


class HookNotification(TypedDict):
    run: HookRunSummary


class RequestResolvedNotification(TypedDict):
    requestId: int | str


class LoginCompletedNotification(TypedDict):
    success: bool
    error: str | None


# Requests


class DynamicToolCallParams(TypedDict):
    callId: str
    namespace: str | None
    tool: str
    arguments: object


class FileSystemPath(TypedDict, total=False):
    """A place in a permission request. Exactly one of the three fields is present."""

    path: str
    pattern: str
    value: Json


class FileSystemEntry(TypedDict):
    access: str
    path: FileSystemPath


class FileSystemPermissions(TypedDict, total=False):
    read: list[str] | None
    write: list[str] | None
    entries: list[FileSystemEntry] | None


class NetworkPermissions(TypedDict, total=False):
    enabled: bool | None


class PermissionProfile(TypedDict, total=False):
    fileSystem: FileSystemPermissions | None
    network: NetworkPermissions | None


class NetworkApprovalContext(TypedDict):
    host: str


class CommandApprovalParams(TypedDict, total=False):
    itemId: str
    command: str | None
    cwd: str | None
    reason: str | None
    additionalPermissions: PermissionProfile | None
    networkApprovalContext: NetworkApprovalContext | None


class FileChangeApprovalParams(TypedDict):
    itemId: str
    reason: str | None
    grantRoot: str | None


class PermissionsApprovalParams(TypedDict):
    permissions: PermissionProfile
    reason: str | None


class UserInputOption(TypedDict):
    label: str
    description: str


class UserInputQuestion(TypedDict):
    id: str
    question: str
    isOther: bool
    isSecret: bool
    options: list[UserInputOption] | None


class UserInputParams(TypedDict):
    questions: list[UserInputQuestion]


class ElicitationParams(TypedDict):
    serverName: str
    mode: str
    message: str
    url: NotRequired[str]
    requestedSchema: NotRequired[Json]
    _meta: Json | None


# Responses


class ConfigReadResponse(TypedDict):
    config: Json


class HookMetadata(TypedDict):
    key: str
    currentHash: str
    command: NotRequired[str]


class HooksListEntry(TypedDict):
    hooks: list[HookMetadata]


class HooksListResponse(TypedDict):
    data: list[HooksListEntry]


class ReasoningEffortOption(TypedDict):
    reasoningEffort: str


class Model(TypedDict):
    id: str
    isDefault: bool
    hidden: bool
    defaultReasoningEffort: str
    supportedReasoningEfforts: list[ReasoningEffortOption]


class ModelListResponse(TypedDict):
    data: list[Model]


class Account(TypedDict):
    type: str


class WorkspaceRouting(TypedDict, total=False):
    accountRoutingOverride: str
    backendOrigin: str


class GetAccountResponse(TypedDict):
    account: Account | None
    requiresOpenaiAuth: bool
    workspaceRouting: NotRequired[WorkspaceRouting | None]


class LoginAccountResponse(TypedDict):
    """The response to a login with a device code."""

    verificationUrl: str
    userCode: str


class RateLimitWindow(TypedDict):
    usedPercent: int
    windowDurationMins: int | None
    resetsAt: int | None


class RateLimitSnapshot(TypedDict, total=False):
    primary: RateLimitWindow | None
    secondary: RateLimitWindow | None


class GetAccountRateLimitsResponse(TypedDict):
    rateLimits: RateLimitSnapshot


class CommandExecResponse(TypedDict):
    exitCode: int
    stderr: str


class ThreadSummary(TypedDict):
    id: str
    path: str
    name: str | None
    preview: str  # The thread's first message.
    originator: str | None  # The client that opened the thread.
    modelProvider: str
    cliVersion: str
    updatedAt: int


class ThreadListResponse(TypedDict):
    data: list[ThreadSummary]
    nextCursor: str | None


class ThreadReadResponse(TypedDict):
    thread: ThreadSummary


class SandboxPolicy(TypedDict):
    type: str
    writableRoots: NotRequired[list[str]]


class ThreadStartResponse(TypedDict):
    """The response to both `thread/start` and `thread/resume`."""

    thread: ThreadSummary
    model: str
    reasoningEffort: str | None
    sandbox: SandboxPolicy


class ThreadItemEntry(TypedDict):
    item: ThreadItem


class ThreadItemsListResponse(TypedDict):
    data: list[ThreadItemEntry]
    nextCursor: str | None


class ThreadTurnsListResponse(TypedDict):
    data: list[Turn]


class SkillMetadata(TypedDict):
    name: str
    description: str
    path: str
    enabled: bool


class SkillsListEntry(TypedDict):
    skills: list[SkillMetadata]


class SkillsListResponse(TypedDict):
    data: list[SkillsListEntry]


class TurnStartResponse(TypedDict):
    """The response to both `turn/start` and `review/start`."""

    turn: Turn


class ThreadBackgroundTerminal(TypedDict):
    itemId: str
    processId: str


class ThreadBackgroundTerminalsListResponse(TypedDict):
    data: list[ThreadBackgroundTerminal]


class ThreadBackgroundTerminalsTerminateResponse(TypedDict):
    terminated: bool
