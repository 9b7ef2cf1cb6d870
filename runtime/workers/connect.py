"""The HTTP client with which a worker, or `lastword doctor`, reaches the bot."""

from typing import Any

import aiohttp

from ..utils import http_client
from ..utils.errors import LastwordError
from .config import WorkerOptions
from .messages import VERSION, VERSION_HEADER, request_headers
from .transport import SILENCE_TIMEOUT_S

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=SILENCE_TIMEOUT_S, sock_read=60)


class BotUnreachable(LastwordError):
    """The bot did not answer, which may be temporary."""


def session(options: WorkerOptions) -> aiohttp.ClientSession:
    return http_client.session(None, headers=request_headers(options), timeout=_TIMEOUT)


def unreachable(options: WorkerOptions, error: Exception) -> BotUnreachable:
    status = getattr(error, "status", None)
    reason = f"HTTP {status}" if status else http_client.cause(error)
    return BotUnreachable(f"No bot with [workers] answers at {options.url} ({reason}).")


async def fetch_workers(
    http: aiohttp.ClientSession, options: WorkerOptions
) -> dict[str, list[dict[str, Any]]]:
    """Return the connected workers of each project, as the bot lists them.

    Raises `LastwordError` if the bot is unreachable, refuses the token or has another version.
    """
    timeout = aiohttp.ClientTimeout(SILENCE_TIMEOUT_S)
    try:
        async with http.get(
            options.endpoint(""), timeout=timeout, allow_redirects=False
        ) as response:
            bot_version = response.headers.get(VERSION_HEADER)
            if response.status == 401:
                raise LastwordError("The bot refused workers.token. Give both ends the same one.")
            if bot_version and bot_version != VERSION:
                raise LastwordError(
                    f"The bot is Lastword {bot_version}, and this is {VERSION}. "
                    "Install the same version on both ends."
                )
            if response.status != 200 or not bot_version:
                raise aiohttp.ClientResponseError(response.request_info, (), status=response.status)
            found: dict[str, list[dict[str, Any]]] = await response.json()
    except (aiohttp.ClientError, OSError) as error:
        raise unreachable(options, error) from None
    return found
