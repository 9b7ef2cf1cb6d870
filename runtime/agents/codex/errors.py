"""Sorts Codex's errors. It sorts some itself, and of the rest leaves a code, a status or words."""

import json
import re
from contextlib import suppress
from enum import Enum, auto

from ...types.agent import Failure, FailureKind
from ...utils.text import escape_markdown, one_line_error
from . import auth, schema
from .relay.rewrites import UNMERGEABLE

_LOG_IN = (
    "The model provider did not accept Codex's login. "
    "Log in again with `lastword login` on the bot's machine, or check the provider's key."
)
_SORTED = {
    "unauthorized": FailureKind.LOGIN,
    "usageLimitExceeded": FailureKind.USAGE_LIMIT,
    "rateLimitExceeded": FailureKind.RATE_LIMIT,
    "contextWindowExceeded": FailureKind.CONTEXT_FULL,
    "modelNotFound": FailureKind.UNKNOWN_MODEL,
    "internalServerError": FailureKind.SERVER,
    "serverOverloaded": FailureKind.SERVER,
}
_STATUSES = {401: FailureKind.LOGIN, 402: FailureKind.NO_CREDIT, 429: FailureKind.RATE_LIMIT}
# Each fits both a code, with spaces for its underscores, and a sentence.
_WORDS = {
    FailureKind.NO_CREDIT: r"insufficient (quota|credit|balance|funds)|credit balance|billing"
    r"|usage not included|upgrade to plus",
    FailureKind.USAGE_LIMIT: r"usage limit",
    FailureKind.RATE_LIMIT: r"rate limit|too many requests",
    FailureKind.CONTEXT_FULL: r"context (length|window|size)|prompt is too long",
    FailureKind.LOGIN: r"(invalid|incorrect) api key|authentication error|token expired",
    FailureKind.UNKNOWN_MODEL: r"\bmodel (\S+ )?(not found|does not exist)"
    r"|\bthe \S+ model is not supported",
    FailureKind.SERVER: r"server (had an )?error|overloaded",
}
_CUT = "stream disconnected before completion: "  # also before an error that came in the stream
_PARTS = re.compile(r"image|vision|multimodal|encrypted|reasoning item|type 'reasoning'", re.I)


class ErrorSource(Enum):
    """How far an error points at what the request held."""

    NOT = auto()
    PERHAPS = auto()  # Codex hides the words of a 500, which is how llama.cpp refuses a picture
    SIZE = auto()  # Codex compacts before the next turn, if it has understood the error
    CONTENT = auto()
    PARTS = auto()  # it names pictures or reasoning


def failure(error: schema.TurnError, *, will_retry: bool = False) -> Failure:
    code, detail = _opened(error)
    trouble, notice = _trouble(error, code, detail), None
    if UNMERGEABLE in code:  # the relay's own words, which name the next step
        notice = f"The agent could not answer: {escape_markdown(one_line_error(detail))}"
    elif trouble is FailureKind.LOGIN:
        notice = _LOG_IN
    return Failure(trouble, one_line_error(detail), will_retry, notice)


def blame(error: schema.TurnError) -> ErrorSource:
    code, detail = _opened(error)
    trouble, info = _trouble(error, code, detail), error.get("codexErrorInfo")
    if auth.is_login_change_error(detail):
        return ErrorSource.NOT
    if trouble in (FailureKind.SERVER, FailureKind.UNREACHABLE):
        return ErrorSource.PERHAPS
    if trouble is FailureKind.CONTEXT_FULL:
        return ErrorSource.SIZE
    unsorted = not isinstance(info, str) or info in ("other", "badRequest")  # so no policy's block
    cut_short = detail.startswith("Incomplete response")
    if trouble is not FailureKind.OTHER or not unsorted or cut_short or UNMERGEABLE in code:
        return ErrorSource.NOT
    return ErrorSource.PARTS if _PARTS.search(f"{code} {detail}") else ErrorSource.CONTENT


def _opened(error: schema.TurnError) -> tuple[str, str]:
    """The provider's code and words. Codex passes on the body of a 400 as it came."""
    text, body = str(error.get("message") or "no cause was given"), None
    with suppress(ValueError, RecursionError):
        body, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    if not isinstance(body, dict):
        return "", text
    words = (body.get(key) for key in ("message", "error", "detail"))
    codes = (body.get(key) for key in ("code", "type"))
    return (
        " ".join(each for each in codes if isinstance(each, str)),
        next((each for each in words if each and isinstance(each, str)), text),
    )


def _trouble(error: schema.TurnError, code: str, detail: str) -> FailureKind:
    info = error.get("codexErrorInfo")
    worded = _by_words(code) or _by_words(detail)
    if info == "usageLimitExceeded" and not re.search("usage limit", detail, re.I):
        return FailureKind.NO_CREDIT if worded is FailureKind.NO_CREDIT else FailureKind.USAGE_LIMIT
    if isinstance(info, str) and info in _SORTED:
        return _SORTED[info]
    match [*info.values()] if isinstance(info, dict) else None:
        case [{"httpStatusCode": int(status)}]:
            otherwise = FailureKind.SERVER if status >= 500 else FailureKind.OTHER
            return _STATUSES.get(status) or worded or otherwise
        case [{"httpStatusCode": None}]:
            return worded or FailureKind.UNREACHABLE
    is_cut = detail.startswith(_CUT) and not _PARTS.search(detail)
    return worded or (FailureKind.UNREACHABLE if is_cut else FailureKind.OTHER)


def _by_words(text: str) -> FailureKind | None:
    words = text[:1000].replace("_", " ").lower()
    return next((each for each, pattern in _WORDS.items() if re.search(pattern, words)), None)
