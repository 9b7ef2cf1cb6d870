"""Simulated chats: the real bot and the real Codex, between a fake Telegram and a scripted model.

The names here are the public API. Each is imported on first use, because pytest loads this
package in every run of every project that installs Lastword.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bot.testing.clock import SkippingClock as SkippingClock

_MODULES = {
    "clock": "SkippingClock",
    "faults": "flood_wait lost_request lost_response refusal server_error",
    "people": "Person picture",
    "telegram": "Call FakeTelegram",
    "telegram_rooms": "Message",
    "waiting": "Gate",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"bot.testing has no {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
