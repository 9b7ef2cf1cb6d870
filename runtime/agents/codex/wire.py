"""Codex's methods: a class for each message that Lastword reads, and the type of each answer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from . import shapes

R = TypeVar("R")


@dataclass(frozen=True)
class Message:
    """A notification, or with an `id` a request."""

    method: str
    params: Mapping[str, object]
    id: int | str | None = None

    @property
    def thread(self) -> str:
        return str(self.params.get("threadId") or "")

    @property
    def turn(self) -> str | None:
        match self.params:
            case {"turnId": str(turn)} | {"turn": {"id": str(turn)}}:
                return turn
        return None


class TurnStarted(Message):
    params: shapes.TurnNotification


class TurnCompleted(Message):
    params: shapes.TurnNotification


class ItemStarted(Message):
    params: shapes.ItemNotification


class ItemCompleted(Message):
    params: shapes.ItemNotification


class HookStarted(Message):
    params: shapes.HookNotification


class HookCompleted(Message):
    params: shapes.HookNotification


class TokensUsed(Message):
    params: shapes.TokenUsageNotification


class Error(Message):
    params: shapes.ErrorNotification


class RequestResolved(Message):
    params: shapes.RequestResolvedNotification


class LoginCompleted(Message):
    params: shapes.LoginCompletedNotification


class ToolCall(Message):
    params: shapes.DynamicToolCallParams


class CommandApproval(Message):
    params: shapes.CommandApprovalParams


class FileChangeApproval(Message):
    params: shapes.FileChangeApprovalParams


class PermissionsApproval(Message):
    params: shapes.PermissionsApprovalParams


class UserInput(Message):
    params: shapes.UserInputParams


class Elicitation(Message):
    params: shapes.ElicitationParams


MESSAGES: dict[str, type[Message]] = {
    "turn/started": TurnStarted,
    "turn/completed": TurnCompleted,
    "item/started": ItemStarted,
    "item/completed": ItemCompleted,
    "hook/started": HookStarted,
    "hook/completed": HookCompleted,
    "thread/tokenUsage/updated": TokensUsed,
    "error": Error,
    "serverRequest/resolved": RequestResolved,
    "account/login/completed": LoginCompleted,
    "item/tool/call": ToolCall,
    "item/commandExecution/requestApproval": CommandApproval,
    "item/fileChange/requestApproval": FileChangeApproval,
    "item/permissions/requestApproval": PermissionsApproval,
    "item/tool/requestUserInput": UserInput,
    "mcpServer/elicitation/request": Elicitation,
}


class Call(str, Generic[R]):
    """The name of a method whose answer is read. Any other goes by a plain string."""


CONFIG_READ = Call[shapes.ConfigReadResponse]("config/read")
HOOKS_LIST = Call[shapes.HooksListResponse]("hooks/list")
MODEL_LIST = Call[shapes.ModelListResponse]("model/list")
ACCOUNT_READ = Call[shapes.GetAccountResponse]("account/read")
LOGIN_START = Call[shapes.LoginAccountResponse]("account/login/start")
RATE_LIMITS_READ = Call[shapes.GetAccountRateLimitsResponse]("account/rateLimits/read")
COMMAND_EXEC = Call[shapes.CommandExecResponse]("command/exec")
THREAD_START = Call[shapes.ThreadStartResponse]("thread/start")
THREAD_RESUME = Call[shapes.ThreadStartResponse]("thread/resume")
THREAD_LIST = Call[shapes.ThreadListResponse]("thread/list")
THREAD_READ = Call[shapes.ThreadReadResponse]("thread/read")
ITEMS_LIST = Call[shapes.ThreadItemsListResponse]("thread/items/list")
TURNS_LIST = Call[shapes.ThreadTurnsListResponse]("thread/turns/list")
TURN_START = Call[shapes.TurnStartResponse]("turn/start")
REVIEW_START = Call[shapes.TurnStartResponse]("review/start")
SKILLS_LIST = Call[shapes.SkillsListResponse]("skills/list")
TERMINALS_LIST = Call[shapes.ThreadBackgroundTerminalsListResponse](
    "thread/backgroundTerminals/list"
)
TERMINATE = Call[shapes.ThreadBackgroundTerminalsTerminateResponse](
    "thread/backgroundTerminals/terminate"
)
