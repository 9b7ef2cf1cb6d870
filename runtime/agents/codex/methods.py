"""Names the JSON-RPC methods of Codex that Lastword uses, with the types of their payloads."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from . import schema

R = TypeVar("R")


@dataclass(frozen=True)
class Message:
    """A notification from Codex or, if it has an `id`, a request that needs an answer."""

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
    params: schema.TurnNotification


class TurnCompleted(Message):
    params: schema.TurnNotification


class ItemStarted(Message):
    params: schema.ItemNotification


class ItemCompleted(Message):
    params: schema.ItemNotification


class OutputDelta(Message):
    params: schema.OutputDeltaNotification


class PlanUpdated(Message):
    params: schema.TurnPlanUpdatedNotification


class HookStarted(Message):
    params: schema.HookNotification


class HookCompleted(Message):
    params: schema.HookNotification


class TokensUsed(Message):
    params: schema.TokenUsageNotification


class Error(Message):
    params: schema.ErrorNotification


class RequestResolved(Message):
    params: schema.RequestResolvedNotification


class LoginCompleted(Message):
    params: schema.LoginCompletedNotification


class ToolCall(Message):
    params: schema.DynamicToolCallParams


class CommandApproval(Message):
    params: schema.CommandApprovalParams


class FileChangeApproval(Message):
    params: schema.FileChangeApprovalParams


class PermissionsApproval(Message):
    params: schema.PermissionsApprovalParams


class UserInput(Message):
    params: schema.UserInputParams


class Elicitation(Message):
    params: schema.ElicitationParams


MESSAGES: dict[str, type[Message]] = {
    "turn/started": TurnStarted,
    "turn/completed": TurnCompleted,
    "item/started": ItemStarted,
    "item/completed": ItemCompleted,
    "item/commandExecution/outputDelta": OutputDelta,
    "turn/plan/updated": PlanUpdated,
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


class Method(str, Generic[R]):
    """The name of a Codex method, typed with its result.

    A method whose result is not read is named by a plain string.
    """


CONFIG_READ = Method[schema.ConfigReadResponse]("config/read")
HOOKS_LIST = Method[schema.HooksListResponse]("hooks/list")
MODEL_LIST = Method[schema.ModelListResponse]("model/list")
ACCOUNT_READ = Method[schema.GetAccountResponse]("account/read")
LOGIN_START = Method[schema.LoginAccountResponse]("account/login/start")
RATE_LIMITS_READ = Method[schema.GetAccountRateLimitsResponse]("account/rateLimits/read")
COMMAND_EXEC = Method[schema.CommandExecResponse]("command/exec")
THREAD_START = Method[schema.ThreadStartResponse]("thread/start")
THREAD_RESUME = Method[schema.ThreadStartResponse]("thread/resume")
THREAD_LIST = Method[schema.ThreadListResponse]("thread/list")
THREAD_READ = Method[schema.ThreadReadResponse]("thread/read")
ITEMS_LIST = Method[schema.ThreadItemsListResponse]("thread/items/list")
TURNS_LIST = Method[schema.ThreadTurnsListResponse]("thread/turns/list")
TURN_START = Method[schema.TurnStartResponse]("turn/start")
REVIEW_START = Method[schema.TurnStartResponse]("review/start")
SKILLS_LIST = Method[schema.SkillsListResponse]("skills/list")
TERMINALS_LIST = Method[schema.ThreadBackgroundTerminalsListResponse](
    "thread/backgroundTerminals/list"
)
TERMINATE = Method[schema.ThreadBackgroundTerminalsTerminateResponse](
    "thread/backgroundTerminals/terminate"
)
