"""Simulated chats: the real bot and the real Codex, between a fake Telegram and a scripted model.

The names here are the public API. Each is imported on first use, because pytest loads this
package in every run of every project that installs Lastword.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bot.testing.chat import Chat, User
    from bot.testing.faults import flood_wait, lost_request, lost_response, refusal, server_error
    from bot.testing.model import ScriptedModel
    from bot.testing.model_request import Request
    from bot.testing.people import Person, picture
    from bot.testing.stage import Stage
    from bot.testing.steps import (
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
        shell,
        skip,
        together,
        tokens,
    )
    from bot.testing.telegram import FakeTelegram
    from bot.testing.telegram_rooms import Message
    from bot.testing.waiting import Gate
    from runtime.store.watch import Turn

__all__ = [
    "Chat",
    "FakeTelegram",
    "Gate",
    "Message",
    "Person",
    "Request",
    "ScriptedModel",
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
    "server_error",
    "shell",
    "skip",
    "together",
    "tokens",
]

# The light modules come first, so that a step or a fault does not import the bot.
_MODULES = (
    *("waiting", "steps", "faults", "telegram_rooms", "people", "model_request"),
    *("model", "telegram", "stage", "chat"),
)


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if found := getattr(import_module(f"{__name__}.{module}"), name, None):
            return found
    raise AttributeError(f"bot.testing has no {name!r}")
