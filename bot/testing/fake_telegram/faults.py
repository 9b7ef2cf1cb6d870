"""What can go wrong with a call to Telegram. Give these to `FakeTelegram.fail`."""

from dataclasses import dataclass

from ..sync import Gate


@dataclass(frozen=True)
class TelegramFault:
    name: str
    arrives: bool = False  # the call takes effect all the same
    status: int | None = None  # None drops the connection
    description: str = ""
    retry_after: int = 0
    gate: Gate | None = None  # the call waits here, and then succeeds


def flood_wait(seconds: int = 30) -> TelegramFault:
    """A 429. Until the time is up, every call to that chat gets one too."""
    return TelegramFault("flood_wait", status=429, retry_after=seconds)


def server_error(status: int = 502, *, arrives: bool = False) -> TelegramFault:
    """A 5xx. With `arrives`, the chat shows the message all the same."""
    return TelegramFault("server_error", arrives, status)


def lost_request() -> TelegramFault:
    """The connection drops, and the chat shows nothing."""
    return TelegramFault("lost_request")


def lost_response() -> TelegramFault:
    """The chat shows the message, and the connection drops before the bot is told."""
    return TelegramFault("lost_response", arrives=True)


def refusal(description: str = "Bad Request: CHAT_RESTRICTED", status: int = 400) -> TelegramFault:
    """An error that no retry mends."""
    return TelegramFault("refusal", status=status, description=description)
