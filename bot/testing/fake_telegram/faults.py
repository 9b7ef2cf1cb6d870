"""Defines the faults that a test can inject into the bot's calls with `FakeTelegram.fail`."""

from dataclasses import dataclass

from ..sync import Gate


@dataclass(frozen=True)
class TelegramFault:
    """One way in which a Bot API call fails or is delayed."""

    name: str
    arrives: bool = False  # the call takes effect despite the fault
    status: int | None = None  # None drops the connection
    description: str = ""
    retry_after: int = 0
    gate: Gate | None = None  # the call waits here, and then succeeds


def flood_wait(seconds: int = 30) -> TelegramFault:
    """Fail with a 429. Every call to that chat also gets one until `seconds` have passed."""
    return TelegramFault("flood_wait", status=429, retry_after=seconds)


def server_error(status: int = 502, *, arrives: bool = False) -> TelegramFault:
    """Fail with a 5xx status. With `arrives`, the message still appears in the chat."""
    return TelegramFault("server_error", arrives, status)


def lost_request() -> TelegramFault:
    """Drop the connection before the message reaches the chat."""
    return TelegramFault("lost_request")


def lost_response() -> TelegramFault:
    """Show the message in the chat, but drop the connection before the bot gets the response."""
    return TelegramFault("lost_response", arrives=True)


def refusal(description: str = "Bad Request: CHAT_RESTRICTED", status: int = 400) -> TelegramFault:
    """Fail with a permanent error, which a retry cannot fix."""
    return TelegramFault("refusal", status=status, description=description)
