"""Lastword: a chat bot runtime in which every accepted message gets a last word.

The names here, in `lastword.channels`, in `lastword.agents` and in `lastword.testing` are the
public API. Each is imported on first use, since pytest loads this package in every run.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .bot import Bot, hide_secret
    from .config.settings import Settings
    from .runtime.types.extensions import Context, Sender
    from .runtime.types.messages import Role
    from .runtime.utils.errors import LastwordError

__all__ = ["Bot", "Context", "LastwordError", "Role", "Sender", "Settings", "hide_secret"]

_HOMES = {
    "Bot": "lastword.bot",
    "Context": "lastword.runtime.types.extensions",
    "LastwordError": "lastword.runtime.utils.errors",
    "Role": "lastword.runtime.types.messages",
    "Sender": "lastword.runtime.types.extensions",
    "Settings": "lastword.config.settings",
    "hide_secret": "lastword.bot",
}

if not TYPE_CHECKING:  # a type checker would take every misspelt name for a real one

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"lastword has no {name!r}")
        return getattr(import_module(_HOMES[name]), name)
