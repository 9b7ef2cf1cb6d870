"""Remembers the process's secrets, and masks them in logs, the database, prompts and chats."""

import json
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
_SHORTEST_PIECE = 4  # of a secret that is cut off. Less than this is often there by chance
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
    """A file of secrets that another program may rewrite."""

    path: Path
    read: Callable[[bytes], Iterable[str]]
    version: tuple[int, int] | None = None


_known: list[str] = []
_followed: dict[str, _Followed] = {}


def hide(secret: str) -> None:
    """Mask this value throughout the process from now on. For "Bearer TOKEN", mask TOKEN too.

    Two other spellings are masked as well: the one inside a JSON string, and the one with escaped
    underscores, which a model often writes in its Markdown.
    """
    for value in (secret, _SCHEME.sub("", secret)):
        if len(value) >= SHORTEST and value not in _known:
            in_json = json.dumps(value, ensure_ascii=False)[1:-1]
            known = dict.fromkeys([*_known, value, in_json, value.replace("_", r"\_")])
            _known[:] = sorted(known, key=len, reverse=True)  # atomic, for other threads


def hide_setting(name: str, value: str) -> None:
    """Mask a setting's value, unless it is a plain word, number or path with a harmless name."""
    is_path = value.startswith("/") and any(map(os.path.exists, value.split(os.pathsep)))
    if _CREDENTIAL.search(name) or not (is_path or _PLAIN.fullmatch(value)):
        hide(value)


def follow(name: str, path: Path, read: Callable[[bytes], Iterable[str]]) -> None:
    """Mask the secrets that `read` finds in this file, and read it again whenever it changes."""
    _followed[name] = _Followed(path, read)
    _current()


def _current() -> list[str]:
    """Return all known secrets, after rereading any followed file that has changed."""
    for file in [*_followed.values()]:
        with suppress(OSError, ValueError):  # missing, or half written
            found = file.path.stat()
            if (version := (found.st_mtime_ns, found.st_size)) != file.version:
                for secret in file.read(file.path.read_bytes()):
                    hide(secret)
                file.version = version
    return [*_known]


def scrub(text: str) -> str:
    """Mask the secrets in text, and replace lone surrogates, which cannot be stored or sent."""
    return _scrub(text, _current())


def _scrub(text: str, known: list[str]) -> str:
    for secret in known:
        text = text.replace(secret, MASK)
    return text.encode(errors="replace").decode()


def scrub_fragment(text: str) -> str:
    """Mask the secrets in a piece of a longer text, including one that either end cuts through."""
    text = _scrub(text, known := _current())
    for secret in known:
        sizes = range(min(len(secret) - 1, len(text)), _SHORTEST_PIECE - 1, -1)
        if size := next((size for size in sizes if text.endswith(secret[:size])), 0):
            text = text[:-size] + MASK
        if size := next((size for size in sizes if text.startswith(secret[-size:])), 0):
            text = MASK + text[size:]
    return text


def scrub_bytes(content: bytes) -> bytes:
    for secret in _current():
        content = content.replace(secret.encode(errors="replace"), MASK.encode())
    return content


def found_in(content: bytes | mmap) -> bool:
    """Return whether the content contains any known secret."""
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
    """Mask the secrets in every string and key of a JSON value."""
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
