"""Reaches the bot at `workers.url`, for a worker and for `doctor`."""

from typing import Any

import aiohttp

from ..utils import http_client
from ..utils.errors import LastwordError
from .config import WorkerOptions
from .messages import VERSION, VERSION_HEADER, credentials
from .transport import SILENT_S

_PATIENCE = aiohttp.ClientTimeout(sock_connect=SILENT_S, sock_read=60)


class Unreachable(LastwordError):
    """It may pass."""


def session(options: WorkerOptions) -> aiohttp.ClientSession:
    return http_client.session(None, headers=credentials(options), timeout=_PATIENCE)


def unreachable(options: WorkerOptions, error: Exception) -> Unreachable:
    status = getattr(error, "status", None)
    why = f"HTTP {status}" if status else http_client.cause(error)
    return Unreachable(f"No bot with [workers] answers at {options.url} ({why}).")


async def workers(
    http: aiohttp.ClientSession, options: WorkerOptions
) -> dict[str, list[dict[str, Any]]]:
    """Those that are on, for each of the bot's projects. Raises `LastwordError`."""
    patience = aiohttp.ClientTimeout(SILENT_S)
    try:
        async with http.get(options.endpoint(""), timeout=patience, allow_redirects=False) as got:
            theirs = got.headers.get(VERSION_HEADER)
            if got.status == 401:
                raise LastwordError("The bot refused workers.token. Give both ends the same one.")
            if theirs and theirs != VERSION:
                raise LastwordError(
                    f"The bot is Lastword {theirs}, and this is {VERSION}. "
                    "Install the same version on both ends."
                )
            if got.status != 200 or not theirs:
                raise aiohttp.ClientResponseError(got.request_info, (), status=got.status)
            found: dict[str, list[dict[str, Any]]] = await got.json()
    except (aiohttp.ClientError, OSError) as error:
        raise unreachable(options, error) from None
    return found
