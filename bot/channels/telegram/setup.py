"""Finds the owner: whoever first sends a one-time code to the bot, in a private chat."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from telegram.error import NetworkError, TelegramError

from ...runtime.utils.clock import Clock
from ...runtime.utils.errors import LastwordError
from . import errors
from .client import TelegramClient
from .errors import RateLimited
from .parser import KINDS
from .polling import POLL_GRACE_S, POLL_S

PAIRING_S = 600
_PAIRED = 'Paired: you are my owner. I will answer once "lastword run" is started on my machine.'


async def pair(
    client: TelegramClient, code: str, passed_over: Callable[[str], None], clock: Clock
) -> tuple[int, str]:
    """The owner's id and name. `passed_over` is given the sender of each other private message."""
    try:
        async with clock.timeout(PAIRING_S):
            await client.delete_webhook(drop_pending_updates=False)
            update = await _wait_for(client, code, passed_over, clock)
            # Confirmed, or the code would be the agent's first task. What follows it is kept.
            await _poll(client, update["update_id"] + 1, 0, clock)
    except TimeoutError:
        raise LastwordError(
            f"The code did not arrive within {PAIRING_S // 60} minutes. Run `lastword init` again."
        ) from None
    except TelegramError as error:
        raise LastwordError(
            f"Pairing failed: {errors.describe(error).rstrip('.')}.\n"
            "Stop any other program that uses this bot, and run `lastword init` again."
        ) from None
    owner = update["message"]["from"]
    with suppress(TelegramError):
        await client.send_message(owner["id"], _PAIRED)
    return owner["id"], owner["first_name"]


async def _wait_for(
    client: TelegramClient, code: str, passed_over: Callable[[str], None], clock: Clock
) -> dict[str, Any]:
    offset = None
    while True:
        batch = await _poll(client, offset, POLL_S, clock)
        offset = batch[-1]["update_id"] + 1 if batch else None
        for update in batch:
            message = update.get("message")
            if message and message["chat"]["type"] == "private":
                # The link sends "/start CODE".
                if "".join(message.get("text", "").removeprefix("/start").split()) == code:
                    return update
                passed_over(message["from"]["first_name"])


async def _poll(
    client: TelegramClient, offset: int | None, wait_s: int, clock: Clock
) -> list[dict[str, Any]]:
    while True:
        try:
            return await client.raw_updates(
                wait_s + POLL_GRACE_S, offset=offset, timeout=wait_s, allowed_updates=KINDS
            )
        except (NetworkError, RateLimited) as error:
            await clock.sleep(error.seconds if isinstance(error, RateLimited) else 1)
