"""Classifies Codex's errors, so that the chat is told the cause and a thread can be repaired.

Codex classifies some errors itself. For the rest there is only the provider's error code, HTTP
status or message.
"""

import json
import re
from contextlib import suppress
from datetime import datetime
from enum import Enum, auto

from ...types.agent import Failure, FailureKind
from ...utils.text import escape_markdown, one_line_error
from ...utils.times import machine_zone
from . import auth, schema
from .relay.rewrites import UNMERGEABLE

_LOG_IN = (
    "The model provider did not accept Codex's login. "
    "Log in again with `lastword login` on the bot's machine, or check the provider's key."
)
_RAISE_TIMEOUT = (
    "The model's server took the request, but sent nothing in time. A local server may still be "
    "reading a long prompt. Ask again, or raise the provider's `stream_idle_timeout_ms` in Codex's "
    "config.toml on the bot's machine, and Lastword's `agent.stall_timeout_s` with it."
)
NOTICE_BY_KIND = {FailureKind.LOGIN: _LOG_IN, FailureKind.TIMEOUT: _RAISE_TIMEOUT}
_KIND_BY_CODE = {
    "unauthorized": FailureKind.LOGIN,
    "usageLimitExceeded": FailureKind.USAGE_LIMIT,
    "rateLimitExceeded": FailureKind.RATE_LIMIT,
    "contextWindowExceeded": FailureKind.CONTEXT_FULL,
    "modelNotFound": FailureKind.UNKNOWN_MODEL,
    "internalServerError": FailureKind.SERVER,
    "serverOverloaded": FailureKind.SERVER,
}
_KIND_BY_STATUS = {401: FailureKind.LOGIN, 402: FailureKind.NO_CREDIT, 429: FailureKind.RATE_LIMIT}
# Each pattern matches both a message and a code whose underscores have become spaces.
_PATTERN_BY_KIND = {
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
_DISCONNECTED = "stream disconnected before completion: "  # It also precedes errors in the stream.
_IDLE_TIMEOUT = f"{_DISCONNECTED}idle timeout waiting for "
_TRY_AGAIN = re.compile(
    r"[Tt]ry again at (?:(?P<month>\w{3}) (?P<day>\d\d?)\w\w, (?P<year>\d{4}) )?"
    r"(?P<hour>\d\d?):(?P<minute>\d\d) (?P<half>[AP]M)"
)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_NAMES_MEDIA = re.compile(
    r"image|vision|multimodal|encrypted|reasoning item|type 'reasoning'", re.I
)


class ErrorSource(Enum):
    """The part of a request that an error suggests was at fault."""

    UNRELATED = auto()
    # Codex hides the message of a 500, which is how llama.cpp refuses an image.
    POSSIBLY_CONTENT = auto()
    SIZE = auto()  # Codex compacts before the next turn, if it has recognized the error.
    CONTENT = auto()
    MEDIA = auto()  # The error mentions images or reasoning.


def failure(error: schema.TurnError, *, will_retry: bool = False) -> Failure:
    code, detail = _code_and_message(error)
    kind = _classify(error, code, detail)
    notice = NOTICE_BY_KIND.get(kind)
    if UNMERGEABLE in code:  # The relay's message already names the next step.
        notice = f"The agent could not answer: {escape_markdown(one_line_error(detail))}"
    resets_at = _reset_time(detail) if kind is FailureKind.USAGE_LIMIT else None
    return Failure(kind, one_line_error(detail), will_retry, notice, resets_at=resets_at)


def error_source(error: schema.TurnError) -> ErrorSource:
    """Return which part of the request, if any, seems to have caused this error."""
    code, detail = _code_and_message(error)
    kind, info = _classify(error, code, detail), error.get("codexErrorInfo")
    if auth.is_login_change_error(detail):
        return ErrorSource.UNRELATED
    if kind in (FailureKind.SERVER, FailureKind.UNREACHABLE, FailureKind.TIMEOUT):
        return ErrorSource.POSSIBLY_CONTENT
    if kind is FailureKind.CONTEXT_FULL:
        return ErrorSource.SIZE
    # Any other class, such as a block by a content policy, cannot be repaired.
    unclassified = not isinstance(info, str) or info in ("other", "badRequest")
    cut_short = detail.startswith("Incomplete response")
    if kind is not FailureKind.OTHER or not unclassified or cut_short or UNMERGEABLE in code:
        return ErrorSource.UNRELATED
    return ErrorSource.MEDIA if _NAMES_MEDIA.search(f"{code} {detail}") else ErrorSource.CONTENT


def _code_and_message(error: schema.TurnError) -> tuple[str, str]:
    """Return the provider's error code and message. Codex passes on a 400's body as it came."""
    text, body = str(error.get("message") or "no cause was given"), None
    with suppress(ValueError, RecursionError):
        body, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
    if isinstance(body, dict) and isinstance(body.get("error"), dict):
        body = body["error"]
    if not isinstance(body, dict):
        return "", text
    phrases = (body.get(key) for key in ("message", "error", "detail"))
    codes = (body.get(key) for key in ("code", "type"))
    return (
        " ".join(code for code in codes if isinstance(code, str)),
        next((message for message in phrases if message and isinstance(message, str)), text),
    )


def _reset_time(message: str) -> float | None:
    """Return when a usage limit resets. Codex reports that only in the words of its message.

    It writes the time in the machine's zone, with no date if that is today. It cuts the seconds
    off, so the limit is sure to have reset only a minute later.
    """
    if not (found := _TRY_AGAIN.search(message)):
        return None
    day = datetime.now(machine_zone())
    hour = int(found["hour"]) % 12 + (12 if found["half"] == "PM" else 0)
    with suppress(ValueError):
        if found["year"]:
            month = _MONTHS.index(found["month"]) + 1
            day = day.replace(int(found["year"]), month, int(found["day"]))
        # Of an hour that comes twice as the clocks go back, `fold` takes the later.
        moment = day.replace(
            hour=hour, minute=int(found["minute"]), second=0, microsecond=0, fold=1
        )
        return moment.timestamp() + 60
    return None


def _classify(error: schema.TurnError, code: str, detail: str) -> FailureKind:
    # While Codex retries, its message only counts the attempts, and the cause is in the details.
    if _IDLE_TIMEOUT in f"{detail} {error.get('additionalDetails')}":
        return FailureKind.TIMEOUT
    info = error.get("codexErrorInfo")
    from_text = _kind_from_text(code) or _kind_from_text(detail)
    if info == "usageLimitExceeded" and not re.search("usage limit", detail, re.I):
        return (
            FailureKind.NO_CREDIT if from_text is FailureKind.NO_CREDIT else FailureKind.USAGE_LIMIT
        )
    if isinstance(info, str) and info in _KIND_BY_CODE:
        return _KIND_BY_CODE[info]
    match [*info.values()] if isinstance(info, dict) else None:
        case [{"httpStatusCode": int(status)}]:
            otherwise = FailureKind.SERVER if status >= 500 else FailureKind.OTHER
            return _KIND_BY_STATUS.get(status) or from_text or otherwise
        case [{"httpStatusCode": None}]:
            return from_text or FailureKind.UNREACHABLE
    is_cut = detail.startswith(_DISCONNECTED) and not _NAMES_MEDIA.search(detail)
    return from_text or (FailureKind.UNREACHABLE if is_cut else FailureKind.OTHER)


def _kind_from_text(text: str) -> FailureKind | None:
    phrases = text[:1000].replace("_", " ").lower()
    return next(
        (kind for kind, pattern in _PATTERN_BY_KIND.items() if re.search(pattern, phrases)), None
    )
