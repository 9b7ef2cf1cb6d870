"""Where Codex keeps its login and its providers' keys, so that they are masked like our own."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...utils import secrets
from .schema import Json

_CREDENTIAL = re.compile("auth|key|token|secret", re.IGNORECASE)


def learn(config: Json, env: Mapping[str, str], codex_home: Path) -> None:
    for name in variables(config):
        secrets.hide(env.get(name, ""))
    for provider in (config.get("model_providers") or {}).values():
        secrets.hide(provider.get("experimental_bearer_token") or "")
        for name, value in (provider.get("http_headers") or {}).items():
            if _CREDENTIAL.search(name):
                secrets.hide(value)
    secrets.follow("codex", codex_home / "auth.json", _in_login)


def variables(config: Json) -> Iterator[str]:
    yield from ("OPENAI_API_KEY", "CODEX_API_KEY")
    for provider in (config.get("model_providers") or {}).values():
        if provider.get("env_key"):
            yield provider["env_key"]
        yield from (provider.get("env_http_headers") or {}).values()


def _in_login(content: bytes) -> Iterator[str]:
    match login := json.loads(content):
        case {"tokens": dict(tokens)}:
            yield from (str(value) for name, value in tokens.items() if name.endswith("_token"))
    match login:
        case {"OPENAI_API_KEY": str(key)}:
            yield key
