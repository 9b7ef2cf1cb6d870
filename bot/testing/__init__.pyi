from .chat import Chat, User
from .fake_agent import FakeAgent
from .fake_telegram.faults import flood_wait, lost_request, lost_response, refusal, server_error
from .fake_telegram.server import FakeTelegram
from .fake_telegram.state import Message
from .fake_telegram.users import Person, picture
from .in_process_model import ScriptedThread
from .model import ScriptedModel
from .model_request import Request
from .stage import Stage, Turn
from .steps import (
    Step,
    call,
    code,
    cut,
    final,
    hang,
    message,
    progress,
    prose,
    provider_error,
    recorded,
    schedule,
    shell,
    skip,
    together,
    tokens,
    tool,
)
from .sync import Gate

__all__ = [
    "Chat",
    "FakeAgent",
    "FakeTelegram",
    "Gate",
    "Message",
    "Person",
    "Request",
    "ScriptedModel",
    "ScriptedThread",
    "Stage",
    "Step",
    "Turn",
    "User",
    "call",
    "code",
    "cut",
    "final",
    "flood_wait",
    "hang",
    "lost_request",
    "lost_response",
    "message",
    "picture",
    "progress",
    "prose",
    "provider_error",
    "recorded",
    "refusal",
    "schedule",
    "server_error",
    "shell",
    "skip",
    "together",
    "tokens",
    "tool",
]
