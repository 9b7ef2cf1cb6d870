"""Keeps known secrets out of logs, the database, the model and chats."""

import re
from typing import Any

MASK = "[secret]"
_SHORTEST = 8  # masking anything shorter would mangle ordinary words
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)

_known: list[str] = []


def hide(secret: str) -> None:
    """Mask this value from now on, in the whole process. Of "Bearer TOKEN", the token too."""
    for each in (secret, _SCHEME.sub("", secret)):
        if len(each) >= _SHORTEST and each not in _known:
            _known.append(each)
            _known.sort(key=len, reverse=True)


def scrub(text: str) -> str:
    """The text without secrets, and without lone surrogates, which nothing can store or send."""
    for secret in _known:
        text = text.replace(secret, MASK)
    return text.encode(errors="replace").decode()


def found_in(content: bytes) -> bool:
    return any(secret.encode(errors="replace") in content for secret in _known)


def scrub_json(value: Any) -> Any:
    match value:
        case str():
            return scrub(value)
        case dict():
            return {scrub(key): scrub_json(item) for key, item in value.items()}
        case list() | tuple():
            return [scrub_json(item) for item in value]
    return value
