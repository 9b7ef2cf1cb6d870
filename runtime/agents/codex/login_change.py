"""Recognizes the errors that Codex gives while it takes up another login.

Codex notices a new `auth.json` by itself. It may then cut off the requests under way and
refuse new ones until it has loaded that account's policy. The same work succeeds a moment later.
"""

from ...utils.clock import backoff

RETRIES = 4

_ERRORS = (
    "application network policy is unavailable",
    "application network permission was revoked",
)


def caused(error: str) -> bool:
    return any(words in error for words in _ERRORS)


def wait_s(retry: int) -> float:
    """Return the wait before that retry, counting from 1."""
    return backoff(retry, first=0.25)
