"""Lastword: a chat bot runtime in which every accepted message gets a last word.

The names here, in `lastword.channels`, in `lastword.agents` and in `lastword.testing` are the
public API. Each is imported on first use, since pytest loads this package in every run.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .builder import Bot, hide_secret
    from .runtime.protocols.extensions import Context, Sender
    from .runtime.protocols.messages import Role
    from .runtime.support.errors import LastwordError
    from .settings import Settings

__all__ = ["Bot", "Context", "LastwordError", "Role", "Sender", "Settings", "hide_secret"]

_HOMES = {
    "Bot": "lastword.builder",
    "Context": "lastword.runtime.protocols.extensions",
    "LastwordError": "lastword.runtime.support.errors",
    "Role": "lastword.runtime.protocols.messages",
    "Sender": "lastword.runtime.protocols.extensions",
    "Settings": "lastword.settings",
    "hide_secret": "lastword.builder",
}

if not TYPE_CHECKING:  # a type checker would take every misspelt name for a real one

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"lastword has no {name!r}")
        return getattr(import_module(_HOMES[name]), name)
