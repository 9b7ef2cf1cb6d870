"""Sorts Codex's errors. It sorts some itself, and of the rest leaves a code, a status or words."""

import json
import re
from contextlib import suppress
from enum import Enum, auto

from ...types.agent import Failure, Trouble
from ...utils.text import literal, sentence
from . import login_change, schema
from .relay.rewrites import UNMERGEABLE

_LOG_IN = (
    "The model provider did not accept Codex's login. "
    "Log in again with `lastword login` on the bot's machine, or check the provider's key."
)
_SORTED = {
    "unauthorized": Trouble.LOGIN,
    "usageLimitExceeded": Trouble.USAGE_LIMIT,
    "rateLimitExceeded": Trouble.RATE_LIMIT,
    "contextWindowExceeded": Trouble.CONTEXT_FULL,
    "modelNotFound": Trouble.UNKNOWN_MODEL,
    "internalServerError": Trouble.SERVER,
    "serverOverloaded": Trouble.SERVER,
}
_STATUSES = {401: Trouble.LOGIN, 402: Trouble.NO_CREDIT, 429: Trouble.RATE_LIMIT}
# Each fits both a code, with spaces for its underscores, and a sentence.
_WORDS = {
    Trouble.NO_CREDIT: r"insufficient (quota|credit|balance|funds)|credit balance|billing"
    r"|usage not included|upgrade to plus",
    Trouble.USAGE_LIMIT: r"usage limit",
    Trouble.RATE_LIMIT: r"rate limit|too many requests",
    Trouble.CONTEXT_FULL: r"context (length|window|size)|prompt is too long",
    Trouble.LOGIN: r"(invalid|incorrect) api key|authentication error|token expired",
    Trouble.UNKNOWN_MODEL: r"\bmodel (\S+ )?(not found|does not exist)"
    r"|\bthe \S+ model is not supported",
    Trouble.SERVER: r"server (had an )?error|overloaded",
}
_CUT = "stream disconnected before completion: "  # also before an error that came in the stream
_PARTS = re.compile(r"image|vision|multimodal|encrypted|reasoning item|type 'reasoning'", re.I)


class Blame(Enum):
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
        notice = f"The agent could not answer: {literal(sentence(detail))}"
    elif trouble is Trouble.LOGIN:
        notice = _LOG_IN
    return Failure(trouble, sentence(detail), will_retry, notice)


def blame(error: schema.TurnError) -> Blame:
    code, detail = _opened(error)
    trouble, info = _trouble(error, code, detail), error.get("codexErrorInfo")
    if login_change.caused(detail):
        return Blame.NOT
    if trouble in (Trouble.SERVER, Trouble.UNREACHABLE):
        return Blame.PERHAPS
    if trouble is Trouble.CONTEXT_FULL:
        return Blame.SIZE
    unsorted = not isinstance(info, str) or info in ("other", "badRequest")  # so no policy's block
    cut_short = detail.startswith("Incomplete response")
    if trouble is not Trouble.OTHER or not unsorted or cut_short or UNMERGEABLE in code:
        return Blame.NOT
    return Blame.PARTS if _PARTS.search(f"{code} {detail}") else Blame.CONTENT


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


def _trouble(error: schema.TurnError, code: str, detail: str) -> Trouble:
    info = error.get("codexErrorInfo")
    worded = _by_words(code) or _by_words(detail)
    if info == "usageLimitExceeded" and not re.search("usage limit", detail, re.I):
        return Trouble.NO_CREDIT if worded is Trouble.NO_CREDIT else Trouble.USAGE_LIMIT
    if isinstance(info, str) and info in _SORTED:
        return _SORTED[info]
    match [*info.values()] if isinstance(info, dict) else None:
        case [{"httpStatusCode": int(status)}]:
            otherwise = Trouble.SERVER if status >= 500 else Trouble.OTHER
            return _STATUSES.get(status) or worded or otherwise
        case [{"httpStatusCode": None}]:
            return worded or Trouble.UNREACHABLE
    is_cut = detail.startswith(_CUT) and not _PARTS.search(detail)
    return worded or (Trouble.UNREACHABLE if is_cut else Trouble.OTHER)


def _by_words(text: str) -> Trouble | None:
    words = text[:1000].replace("_", " ").lower()
    return next((each for each, pattern in _WORDS.items() if re.search(pattern, words)), None)
