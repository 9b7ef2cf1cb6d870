"""python-telegram-bot over aiohttp, with errors that say whether a request can have arrived."""

import io
import json
from typing import Any

import aiohttp
from telegram import Bot
from telegram.error import NetworkError, TelegramError
from telegram.request import BaseRequest, RequestData

from runtime.support import http_client, proxy
from runtime.support.proxy import Proxy

from ...settings import TelegramOptions

CONNECT_S = 10.0
CALL_S = 40.0  # generous, because a send that outlasts it is left in doubt
TRANSFER_S = 300.0


class NotTaken(NetworkError):
    """The request never reached the Bot API."""


class Lost(NetworkError):
    """The request left, and no answer came back."""


class ServerError(NetworkError):
    """A 5xx, which may come before or after the request took effect."""


class TooLarge(TelegramError):
    pass


class Flood(TelegramError):
    def __init__(self, seconds: float) -> None:
        super().__init__(f"Telegram asks for a wait of {seconds:g} s")
        self.seconds = seconds


class Api(Bot):
    __slots__ = ()

    def __init__(self, token: str, options: TelegramOptions) -> None:
        url = options.api_url.rstrip("/")
        request = _Request(_proxy(options))
        super().__init__(token, f"{url}/bot", f"{url}/file/bot", request, request)

    async def raw_updates(self, deadline_s: float, **parameters: Any) -> list[dict[str, Any]]:
        """`get_updates` parses a batch as a unit, so one bad update would block the rest."""
        return list(await self._post("getUpdates", parameters, read_timeout=deadline_s))


def _proxy(options: TelegramOptions) -> Proxy | None:
    if options.proxy:
        return Proxy(proxy.parse(options.proxy.get_secret_value()), "telegram.proxy")
    return proxy.from_environment(options.api_url)


class _Request(BaseRequest):
    _session: aiohttp.ClientSession

    def __init__(self, through: Proxy | None) -> None:
        self._proxy = through
        self._route = f", through {through}" if through else ""

    @property
    def read_timeout(self) -> float:
        return CALL_S

    async def initialize(self) -> None:
        self._session = http_client.session(self._proxy, cookie_jar=aiohttp.DummyCookieJar())

    async def shutdown(self) -> None:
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
        download = request_data is None
        if isinstance(read_timeout, int | float):
            deadline = read_timeout
        else:
            deadline = TRANSFER_S if not request_data or request_data.contains_files else CALL_S
        # aiohttp's messages can hold the URL, and so the token: none is passed on.
        try:
            async with self._session.request(
                method,
                url,
                data=_form(request_data) if request_data else None,
                timeout=aiohttp.ClientTimeout(total=deadline, connect=CONNECT_S),
                allow_redirects=download,
            ) as response:
                status, body = response.status, await response.read()
        except http_client.ProxyFailed as error:
            raise NotTaken(str(error)) from None
        except aiohttp.ClientConnectorError as error:
            raise NotTaken(f"cannot connect to {error.host}: {http_client.cause(error)}") from None
        except aiohttp.ConnectionTimeoutError:
            raise NotTaken(f"no connection to Telegram within {CONNECT_S:g} s") from None
        except aiohttp.InvalidURL:
            raise NotTaken("telegram.api_url is not a valid address") from None
        except TimeoutError:
            raise Lost(f"no answer from Telegram within {deadline:g} s{self._route}") from None
        except (aiohttp.ClientError, OSError):
            raise Lost(f"the connection to Telegram broke{self._route}") from None
        if not (download and status == 200):
            _check(status, body, self._route)
        return status, body


def _form(data: RequestData) -> aiohttp.FormData:
    form = aiohttp.FormData(data.json_parameters, quote_fields=False)
    for field, (name, content, mime) in data.multipart_data.items():
        stream = io.BytesIO(content) if isinstance(content, bytes) else content
        form.add_field(field, stream, filename=name, content_type=mime)
    return form


def _check(status: int, body: bytes, route: str) -> None:
    """Raises for the answers that python-telegram-bot would lump together."""
    if status >= 500:
        raise ServerError(f"Telegram answered HTTP {status}{route}")
    if status == 413:
        raise TooLarge("the upload is too large")
    if not body.lstrip().startswith(b"{"):
        # A proxy's own 403 or 404 says nothing about the chat or the token.
        kind = Lost if status < 300 else NotTaken
        raise kind(f"the answer (HTTP {status}{route}) did not come from the Bot API")
    if status == 429:
        raise Flood(float(json.loads(body).get("parameters", {}).get("retry_after", 1)))
