"""Simulated chats: the real bot and the real Codex, between a fake Telegram and a scripted model.

The names here are the public API. Each is imported on first use, because pytest loads this
package in every run of every project that installs Lastword.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..runtime.store.reports.polling import Turn
    from .chat import Chat, User
    from .fake_agent import FakeAgent
    from .fake_telegram.faults import flood_wait, lost_request, lost_response, refusal, server_error
    from .fake_telegram.server import FakeTelegram
    from .fake_telegram.state import Message
    from .fake_telegram.users import Person, picture
    from .in_process_model import ScriptedThread
    from .model import ScriptedModel
    from .model_request import Request
    from .stage import Stage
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

# The light modules come first, so that a step or a fault does not import the bot.
_MODULES = (
    *("sync", "steps", "fake_telegram.faults", "fake_telegram.state", "fake_telegram.users"),
    "model_request",
    *("in_process_model", "model", "fake_agent", "fake_telegram.server", "stage", "chat"),
)


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"lastword.testing.{module}"), name, None):
            return found
    raise AttributeError(f"lastword.testing has no {name!r}")
