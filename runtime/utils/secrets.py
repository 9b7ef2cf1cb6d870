"""Keeps known secrets out of logs, the database, the model and chats."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from mmap import mmap
from pathlib import Path
from typing import Any

MASK = "[secret]"
SHORTEST = 8  # masking anything shorter would mangle ordinary words
_SCHEME = re.compile(r"^(bearer|basic|token) +", re.IGNORECASE)
_CREDENTIAL = re.compile(
    "key|token|secret|pass|pw|auth|cred|pin|dsn|cookie|session|private|salt|sign|code|otp|seed",
    re.IGNORECASE,
)
_CREDENTIAL_VARIABLE = re.compile("KEY|SECRET|TOKEN|PASSWORD|PASSWD|PASSPHRASE", re.IGNORECASE)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s@]+@")
_WORD = r"([A-Z]?[a-z]{1,15}|[A-Z]{1,15}|\d{1,15})"
_PLAIN = re.compile(rf"/?{_WORD}([-_./]{_WORD}){{0,3}}")  # production, us-east-1, Europe/Berlin


@dataclass
class _Followed:
    path: Path
    read: Callable[[bytes], Iterable[str]]
    version: tuple[int, int] | None = None


_known: list[str] = []
_followed: dict[str, _Followed] = {}


def hide(secret: str) -> None:
    """Mask this value from now on, in the whole process. Of "Bearer TOKEN", the token too."""
    for each in (secret, _SCHEME.sub("", secret)):
        if len(each) >= SHORTEST and each not in _known:
            _known[:] = sorted([*_known, each], key=len, reverse=True)  # other threads read it


def hide_setting(name: str, value: str) -> None:
    """The same, but for plain words, numbers and paths whose name suggests no credential."""
    is_path = value.startswith("/") and any(map(os.path.exists, value.split(os.pathsep)))
    if _CREDENTIAL.search(name) or not (is_path or _PLAIN.fullmatch(value)):
        hide(value)


def follow(name: str, path: Path, read: Callable[[bytes], Iterable[str]]) -> None:
    """Mask what `read` finds in this file, whenever another program rewrites it."""
    _followed[name] = _Followed(path, read)
    _current()


def _current() -> list[str]:
    for file in [*_followed.values()]:
        with suppress(OSError, ValueError):  # missing, or half written
            found = file.path.stat()
            if (version := (found.st_mtime_ns, found.st_size)) != file.version:
                for secret in file.read(file.path.read_bytes()):
                    hide(secret)
                file.version = version
    return [*_known]


def scrub(text: str) -> str:
    """The text without secrets, and without lone surrogates, which nothing can store or send."""
    return _scrub(text, _current())


def _scrub(text: str, known: list[str]) -> str:
    for secret in known:
        text = text.replace(secret, MASK)
    return text.encode(errors="replace").decode()


def scrub_bytes(content: bytes) -> bytes:
    for secret in _current():
        content = content.replace(secret.encode(errors="replace"), MASK.encode())
    return content


def found_in(content: bytes | mmap) -> bool:
    return any(content.find(secret.encode(errors="replace")) >= 0 for secret in _current())


def holds_credential(name: str, value: str) -> bool:
    """Return whether an environment variable must be kept from the agent's commands."""
    return bool(
        _CREDENTIAL_VARIABLE.search(name)
        or _URL_WITH_PASSWORD.search(value)
        or (name.upper().endswith("_PROXY") and "@" in value)
        or found_in(os.fsencode(value))
    )


def scrub_json(value: Any) -> Any:
    return _scrub_json(value, _current())


def _scrub_json(value: Any, known: list[str]) -> Any:
    match value:
        case str():
            return _scrub(value, known)
        case dict():
            return {_scrub(key, known): _scrub_json(item, known) for key, item in value.items()}
        case list() | tuple():
            return [_scrub_json(item, known) for item in value]
    return value
