"""Defines the errors of Bot API calls, and classifies a failed send for the outbox."""

from telegram.error import (
    BadRequest,
    ChatMigrated,
    Forbidden,
    InvalidToken,
    NetworkError,
    TelegramError,
)

from ...runtime.types.channel import Refused, Retry, Unknown
from ...runtime.utils.errors import LastwordError
from ...runtime.utils.secrets import scrub

FIX_TOKEN = "Copy it from @BotFather into telegram.token or TELEGRAM_BOT_TOKEN."

TOPIC_GONE = ("thread not found", "topic_deleted", "topic_closed", "topic_id_invalid")
REPLY_GONE = ("to be replied not found", "replied message not found")
CHAT_GONE = (
    "chat not found",
    "peer_id_invalid",
    "channel_private",
    "chat_write_forbidden",
    "have no write access to the chat",
    "no rights to send a message",
    "not enough rights to send text",
)


class RequestNotSent(NetworkError):
    """The request never reached the Bot API."""


class ResponseLost(NetworkError):
    """The request was sent, but no response came back."""


class ServerError(NetworkError):
    """Telegram returned a 5xx status, before or after the request took effect."""


class TooLarge(TelegramError):
    """The server refused an upload because of its size."""


class InternalError(TelegramError):
    """A bug in Lastword kept the request from being sent, and would do so again."""

    def __init__(self, error: Exception) -> None:
        super().__init__(f"Lastword raised {type(error).__name__}, and its log has the details")


class RateLimited(TelegramError):
    """Telegram returned a 429 status, and asks for a wait of `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"Telegram asks for a wait of {seconds:g} s")
        self.seconds = seconds


class TokenRejected(LastwordError):
    """Telegram does not accept the bot's token."""

    def __init__(self) -> None:
        super().__init__(f"Telegram rejected the bot token. {FIX_TOKEN}")


class TelegramUnreachable(LastwordError):
    """Telegram did not respond, but may do so later."""


def mentions(error: Exception, *phrases: str) -> bool:
    """Return whether the error's description contains any of these lower-case phrases."""
    description = str(error).lower()
    return any(phrase in description for phrase in phrases)


def describe(error: Exception) -> str:
    """Return the error's description, with any secrets masked."""
    return scrub(str(error).removeprefix("Forbidden: ")) or type(error).__name__


def if_unexpected(error: Exception | None) -> Exception | None:
    """Return the error if it points to a bug, so that the log gets its traceback."""
    return None if isinstance(error, TelegramError | LastwordError) else error


def classify(error: TelegramError) -> Retry | Refused | Unknown:
    """Decide whether a failed send can be retried, was refused, or may have arrived."""
    reason = describe(error)
    match error:
        case RateLimited():
            return Retry(reason, flood_wait_s=error.seconds)
        case RequestNotSent():
            return Retry(reason)
        case InvalidToken():  # the part is sent once the token has been corrected
            return Retry("Telegram rejected the bot's token")
        case Forbidden():
            return Refused(reason, unreachable=True)
        case BadRequest():
            return Refused(reason, unreachable=mentions(error, *CHAT_GONE, *TOPIC_GONE))
        case TooLarge() | ChatMigrated() | InternalError():
            return Refused(reason)
    return Unknown(reason, server_error=isinstance(error, ServerError))
