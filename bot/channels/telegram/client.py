"""Calls the Bot API, with errors that say whether a failed request may have arrived.

It runs python-telegram-bot over aiohttp.
"""

import json
import logging
import re
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from telegram import Bot, User
from telegram.constants import FileSizeLimit
from telegram.error import InvalidToken, TelegramError
from telegram.request import BaseRequest, RequestData

from ...runtime.utils import http_client, proxy
from ...runtime.utils.clock import Clock
from ...runtime.utils.errors import LastwordError
from ...runtime.utils.proxy import Proxy
from .config import TelegramOptions
from .errors import (
    FIX_TOKEN,
    InternalError,
    RateLimited,
    RequestNotSent,
    ResponseLost,
    ServerError,
    TelegramUnreachable,
    TokenRejected,
    TooLarge,
)

log = logging.getLogger(__name__)

CONNECT_S = 10.0
CALL_S = 40.0  # generous, because a send that times out may or may not have arrived
TRANSFER_S = 300.0
LOOPBACK_TRANSFER_S = 3600.0  # for files of 2 GB


class TelegramClient(Bot):
    """A Bot API client that can also return results as raw JSON."""

    __slots__ = ()

    def __init__(self, options: TelegramOptions, clock: Clock) -> None:
        token = options.token.get_secret_value() if options.token else ""
        if not token:
            raise LastwordError(
                "No bot token is set. Run `lastword init`, or set TELEGRAM_BOT_TOKEN."
            )
        if not re.fullmatch(r"\d+:[\w-]+", token, re.ASCII):
            raise LastwordError(f"The bot token is not of the form 123456:ABC-def. {FIX_TOKEN}")
        url = options.api_url.rstrip("/")
        request = _AiohttpRequest(_proxy(options), clock)
        super().__init__(token, f"{url}/bot", f"{url}/file/bot", request, request)

    @property
    def on_loopback(self) -> bool:
        """Return whether the Bot API server is on this machine, and so may run with `--local`.

        No API method reveals that mode, so the larger limits are assumed and the server enforces
        its own.
        """
        host = urlsplit(self.base_url).hostname or ""
        try:
            return ip_address(host).is_loopback
        except ValueError:
            return host == "localhost"

    @property
    def upload_bytes(self) -> int:
        """Return the size limit for a file that the bot sends."""
        if self.on_loopback:
            return int(FileSizeLimit.FILESIZE_UPLOAD_LOCAL_MODE)
        return int(FileSizeLimit.FILESIZE_UPLOAD)

    @property
    def transfer_s(self) -> float:
        """Return the timeout for an upload or a download."""
        return LOOPBACK_TRANSFER_S if self.on_loopback else TRANSFER_S

    async def identify(self) -> User:
        """Return the bot's own account. Raises `TokenRejected` or `TelegramUnreachable`."""
        try:
            return await self.get_me()
        except InvalidToken:
            raise TokenRejected from None
        except (TelegramError, KeyError, TypeError) as error:
            cause = error if isinstance(error, TelegramError) else "that is not the Bot API"
            raise TelegramUnreachable(
                f"Telegram cannot be reached: {cause}. Check the network and telegram.api_url."
            ) from None

    async def call(self, method: str, deadline_s: float | None = None, /, **parameters: Any) -> Any:
        """Call a Bot API method, and return its result as raw JSON.

        The result is not parsed, so an unexpected field cannot make a successful call look failed.
        """
        return await self._post(method, parameters, read_timeout=deadline_s)

    async def raw_updates(self, deadline_s: float, **parameters: Any) -> list[dict[str, Any]]:
        """Poll for updates, and return them as raw JSON.

        `get_updates` parses a batch as a whole, so one malformed update would block the rest.
        """
        return list(await self.call("getUpdates", deadline_s, **parameters))


def _proxy(options: TelegramOptions) -> Proxy | None:
    if options.proxy:
        return Proxy(proxy.parse(options.proxy.get_secret_value()), "telegram.proxy")
    return proxy.from_environment(options.api_url)


class _AiohttpRequest(BaseRequest):
    """Makes python-telegram-bot's HTTP requests with aiohttp, and classifies their failures."""

    def __init__(self, via: Proxy | None, clock: Clock) -> None:
        self._clock = clock
        self._proxy = via
        self._session: aiohttp.ClientSession | None = None
        self._route = f", through {via}" if via else ""

    @property
    def read_timeout(self) -> float:
        return CALL_S

    async def initialize(self) -> None:
        if not self._session or self._session.closed:
            self._session = http_client.session(self._proxy, cookie_jar=aiohttp.DummyCookieJar())

    async def shutdown(self) -> None:
        if self._session:
            await self._session.close()

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        read_timeout: object = None,
        write_timeout: object = None,
        connect_timeout: object = None,
        pool_timeout: object = None,
    ) -> tuple[int, bytes]:
        assert self._session
        download = request_data is None
        if isinstance(read_timeout, int | float):
            deadline = read_timeout
        else:
            deadline = TRANSFER_S if download else CALL_S
        # python-telegram-bot would report any other error as the network's, with no traceback.
        try:
            body = _form(request_data)() if request_data else None
        except Exception as error:
            log.exception("A request to Telegram could not be encoded.")
            raise InternalError(error) from None
        # aiohttp's error messages can contain the URL, and so the token. None is passed on.
        try:
            async with (
                self._clock.timeout(deadline),
                self._session.request(
                    method,
                    url,
                    data=body,
                    timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_S),
                    allow_redirects=download,
                ) as response,
            ):
                status, payload = response.status, await response.read()
        except http_client.ProxyFailed as error:
            raise RequestNotSent(str(error)) from None
        except aiohttp.ClientConnectorError as error:
            raise RequestNotSent(
                f"cannot connect to {error.host}: {http_client.cause(error)}"
            ) from None
        except aiohttp.ConnectionTimeoutError:
            raise RequestNotSent(f"no connection to Telegram within {CONNECT_S:g} s") from None
        except aiohttp.InvalidURL:
            raise RequestNotSent("telegram.api_url is not a valid address") from None
        except TimeoutError:
            raise ResponseLost(
                f"no answer from Telegram within {deadline:g} s{self._route}"
            ) from None
        except (aiohttp.ClientError, OSError):
            raise ResponseLost(f"the connection to Telegram broke{self._route}") from None
        except Exception as error:
            log.exception("A request to Telegram raised, and may have left.")
            raise ResponseLost(f"the request raised {type(error).__name__}") from None
        if not (download and status == 200):
            _raise_for_response(status, payload, self._route)
        return status, payload


def _form(data: RequestData) -> aiohttp.FormData:
    form = aiohttp.FormData(data.json_parameters, quote_fields=False)
    for field, (name, content, mime) in data.multipart_data.items():
        form.add_field(field, content, filename=name, content_type=mime)
    return form


def _raise_for_response(status: int, body: bytes, route: str) -> None:
    """Raise a specific error for responses that python-telegram-bot does not tell apart."""
    if status >= 500:
        raise ServerError(f"Telegram answered HTTP {status}{route}")
    if status == 413:
        raise TooLarge("the upload is too large; Telegram's own server takes no file over 50 MB")
    try:
        payload = json.loads(body.decode(errors="replace"))
    except ValueError:
        payload = None
    if not isinstance(payload, dict) or ("result" if status < 300 else "ok") not in payload:
        # A proxy's own 403 or 404 says nothing about the chat or the token.
        kind = ResponseLost if status < 300 else RequestNotSent
        raise kind(f"the answer (HTTP {status}{route}) did not come from the Bot API")
    if status == 429:
        raise RateLimited(float(payload.get("parameters", {}).get("retry_after", 1)))
