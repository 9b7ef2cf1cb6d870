"""Simulated chats: the real bot and the real Codex, between a fake Telegram and a scripted model.

The names here are the public API. Each is imported on first use, because pytest loads this
package in every run of every project that installs Lastword.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..runtime.store.reports.watch import Turn
    from .chat import Chat, User
    from .fake_agent import FakeAgent
    from .faults import flood_wait, lost_request, lost_response, refusal, server_error
    from .model import ScriptedModel
    from .model_request import Request
    from .people import Person, picture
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
    from .telegram import FakeTelegram
    from .telegram_rooms import Message
    from .thread import ScriptedThread
    from .waiting import Gate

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
    *("waiting", "steps", "faults", "telegram_rooms", "people", "model_request"),
    *("thread", "model", "fake_agent", "telegram", "stage", "chat"),
)


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"lastword.testing.{module}"), name, None):
            return found
    raise AttributeError(f"lastword.testing has no {name!r}")
