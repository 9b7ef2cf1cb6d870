"""Handles Codex's credentials while the bot runs: masks them, and detects a new login."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ...utils import secrets
from ...utils.clock import backoff
from .schema import Json

_CREDENTIAL = re.compile("auth|key|token|secret", re.IGNORECASE)

LOGIN_CHANGE_RETRIES = 4

_LOGIN_CHANGE_ERRORS = (
    "application network policy is unavailable",
    "application network permission was revoked",
)

_STAMP_FILE = "tmp/lastword-login"


def mask_secrets(config: Json, env: Mapping[str, str], codex_home: Path) -> None:
    """Register Codex's login and its providers' keys as secrets to mask in logs and chats."""
    for name in key_variables(config):
        secrets.hide(env.get(name, ""))
    for provider in (config.get("model_providers") or {}).values():
        secrets.hide(provider.get("experimental_bearer_token") or "")
        for name, value in (provider.get("http_headers") or {}).items():
            if _CREDENTIAL.search(name):
                secrets.hide(value)
    secrets.follow("codex", codex_home / "auth.json", _secrets_in_login)


def key_variables(config: Json) -> Iterator[str]:
    """Yield the names of the environment variables from which Codex may take a key."""
    yield from ("OPENAI_API_KEY", "CODEX_API_KEY")
    for provider in (config.get("model_providers") or {}).values():
        if provider.get("env_key"):
            yield provider["env_key"]
        yield from (provider.get("env_http_headers") or {}).values()


def _secrets_in_login(content: bytes) -> Iterator[str]:
    match login := json.loads(content):
        case {"tokens": dict(tokens)}:
            yield from (str(value) for name, value in tokens.items() if name.endswith("_token"))
    match login:
        case {"OPENAI_API_KEY": str(key)}:
            yield key


def is_login_change_error(error: str) -> bool:
    """Return whether an error means that Codex is switching to another login.

    Codex notices a new `auth.json` by itself. It may then cut off the requests under way, and
    refuse new ones until it has loaded that account's policy. The same work succeeds a moment
    later.
    """
    return any(words in error for words in _LOGIN_CHANGE_ERRORS)


def login_change_wait_s(retry: int) -> float:
    """Return the seconds to wait before a retry after such an error. `retry` counts from 1."""
    return backoff(retry, first=0.25)


def renew_login_stamp(codex_home: Path) -> None:
    """Tell a running bot of a new login, so that it restarts Codex. Raises `OSError`.

    A running Codex cannot be relied on to load the new login. The bot cannot watch the login
    itself, because it may be in a keyring, and Codex rewrites it at each refresh.
    """
    (codex_home / _STAMP_FILE).parent.mkdir(exist_ok=True)
    (codex_home / _STAMP_FILE).write_bytes(os.urandom(8))


def read_login_stamp(codex_home: Path) -> bytes | None:
    """Return a value that changes with each `lastword login`, or None before the first."""
    with suppress(OSError):
        return (codex_home / _STAMP_FILE).read_bytes()
    return None
