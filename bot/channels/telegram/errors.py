"""Sorts a failed call: it never arrived, it was refused, or nobody can tell."""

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
    """The request left, and no answer came back."""


class ServerError(NetworkError):
    """A 5xx, which may come before or after the request took effect."""


class TooLarge(TelegramError):
    pass


class InternalError(TelegramError):
    """A fault in Lastword kept the request from leaving, and would do so again."""

    def __init__(self, error: Exception) -> None:
        super().__init__(f"Lastword raised {type(error).__name__}, and its log has the details")


class RateLimited(TelegramError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"Telegram asks for a wait of {seconds:g} s")
        self.seconds = seconds


class TokenRejected(LastwordError):
    def __init__(self) -> None:
        super().__init__(f"Telegram rejected the bot token. {FIX_TOKEN}")


class TelegramUnreachable(LastwordError):
    """Telegram did not answer. It may later."""


def says(error: Exception, *phrases: str) -> bool:
    description = str(error).lower()
    return any(phrase in description for phrase in phrases)


def describe(error: Exception) -> str:
    return scrub(str(error).removeprefix("Forbidden: ")) or type(error).__name__


def unforeseen(error: Exception | None) -> Exception | None:
    """The error, if the log should have its traceback."""
    return None if isinstance(error, TelegramError | LastwordError) else error


def sort(error: TelegramError) -> Retry | Refused | Unknown:
    reason = describe(error)
    match error:
        case RateLimited():
            return Retry(reason, flood_wait_s=error.seconds)
        case RequestNotSent():
            return Retry(reason)
        case InvalidToken():  # it goes out once the token is put right
            return Retry("Telegram rejected the bot's token")
        case Forbidden():
            return Refused(reason, unreachable=True)
        case BadRequest():
            return Refused(reason, unreachable=says(error, *CHAT_GONE, *TOPIC_GONE))
        case TooLarge() | ChatMigrated() | InternalError():
            return Refused(reason)
    return Unknown(reason, server_error=isinstance(error, ServerError))
