"""python-telegram-bot over aiohttp, with errors that say whether a request can have arrived."""

import io
import json
import os
from typing import Any
from urllib.request import getproxies

import aiohttp
from telegram import Bot
from telegram.error import NetworkError, TelegramError
from telegram.request import BaseRequest, RequestData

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

    def __init__(self, token: str, url: str) -> None:
        url = url.rstrip("/")
        request = _Request()
        super().__init__(token, f"{url}/bot", f"{url}/file/bot", request, request)

    async def raw_updates(self, deadline_s: float, **parameters: Any) -> list[dict[str, Any]]:
        """`get_updates` parses a batch as a unit, so one bad update would block the rest."""
        return list(await self._post("getUpdates", parameters, read_timeout=deadline_s))


class _Request(BaseRequest):
    _session: aiohttp.ClientSession

    @property
    def read_timeout(self) -> float:
        return CALL_S

    async def initialize(self) -> None:
        # trust_env costs a thread hop on every request, so it is on only where it has work to do.
        self._session = aiohttp.ClientSession(
            trust_env=bool(getproxies().keys() - {"no"}), cookie_jar=aiohttp.DummyCookieJar()
        )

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
        except aiohttp.ClientConnectorError as error:
            raise NotTaken(f"cannot connect to {error.host}: {_cause(error)}") from None
        except aiohttp.ConnectionTimeoutError:
            raise NotTaken(f"no connection to Telegram within {CONNECT_S:g} s") from None
        except aiohttp.ClientHttpProxyError as error:
            raise NotTaken(f"the proxy answered HTTP {error.status}") from None
        except aiohttp.InvalidURL:
            raise NotTaken("telegram.api_url or the proxy is not a valid address") from None
        except TimeoutError:
            raise Lost(f"no answer from Telegram within {deadline:g} s") from None
        except (aiohttp.ClientError, OSError):
            raise Lost("the connection to Telegram broke") from None
        if not (download and status == 200):
            _check(status, body)
        return status, body


def _form(data: RequestData) -> aiohttp.FormData:
    form = aiohttp.FormData(data.json_parameters, quote_fields=False)
    for field, (name, content, mime) in data.multipart_data.items():
        stream = io.BytesIO(content) if isinstance(content, bytes) else content
        form.add_field(field, stream, filename=name, content_type=mime)
    return form


def _cause(error: aiohttp.ClientConnectorError) -> str:
    if isinstance(error, aiohttp.ClientSSLError):
        return "TLS failed"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "the name does not resolve"
    return os.strerror(error.errno) if error.errno else "no address answers"


def _check(status: int, body: bytes) -> None:
    """Raises for the answers that python-telegram-bot would lump together."""
    if status >= 500:
        raise ServerError(f"Telegram answered HTTP {status}")
    if status == 413:
        raise TooLarge("the upload is too large")
    if not body.lstrip().startswith(b"{"):
        # A proxy's own 403 or 404 says nothing about the chat or the token.
        kind = Lost if status < 300 else NotTaken
        raise kind(f"the answer (HTTP {status}) did not come from the Bot API")
    if status == 429:
        raise Flood(float(json.loads(body).get("parameters", {}).get("retry_after", 1)))
