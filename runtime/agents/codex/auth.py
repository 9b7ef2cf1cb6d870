"""Where Codex keeps its login and its providers' keys, so that they are masked like our own."""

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
    for name in key_variables(config):
        secrets.hide(env.get(name, ""))
    for provider in (config.get("model_providers") or {}).values():
        secrets.hide(provider.get("experimental_bearer_token") or "")
        for name, value in (provider.get("http_headers") or {}).items():
            if _CREDENTIAL.search(name):
                secrets.hide(value)
    secrets.follow("codex", codex_home / "auth.json", _secrets_in_login)


def key_variables(config: Json) -> Iterator[str]:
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
    return any(words in error for words in _LOGIN_CHANGE_ERRORS)


def login_change_wait_s(retry: int) -> float:
    """Return the wait before that retry, counting from 1."""
    return backoff(retry, first=0.25)


def renew_login_stamp(codex_home: Path) -> None:
    """Raises `OSError`."""
    (codex_home / _STAMP_FILE).parent.mkdir(exist_ok=True)
    (codex_home / _STAMP_FILE).write_bytes(os.urandom(8))


def read_login_stamp(codex_home: Path) -> bytes | None:
    with suppress(OSError):
        return (codex_home / _STAMP_FILE).read_bytes()
    return None
