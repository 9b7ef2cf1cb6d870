"""Calls the Matrix homeserver, with errors that say whether a failed request may have arrived."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from ...runtime.utils import http_client, limits, proxy
from ...runtime.utils.errors import LastwordError

Json = dict[str, Any]

CALL_S = 30
FILE_S = 300
_FILE = re.compile(r"mxc://([\w\[][\w.:\]-]*)/([\w-]+)", re.ASCII)
_FLOOD_WAIT_S = 5  # used if the server does not say how long to wait


class HomeserverUnreachable(LastwordError):
    """The call failed for a reason that may be temporary."""

    def __init__(self, cause: str, *, may_have_arrived: bool = True) -> None:
        super().__init__(
            f"The Matrix server cannot be reached: {cause}. "
            "Check the network and matrix.homeserver."
        )
        self.cause = cause
        self.may_have_arrived = may_have_arrived


class ServerError(HomeserverUnreachable):
    """The server, or a proxy in front of it, returned an error that is not a Matrix refusal."""


class RateLimited(HomeserverUnreachable):
    """The server returned a 429 status, and asks for a wait of `wait_s` seconds."""

    def __init__(self, wait_s: float) -> None:
        super().__init__(f"it asks for a wait of {wait_s:.0f} s", may_have_arrived=False)
        self.wait_s = wait_s


class LoggedOut(HomeserverUnreachable):
    """The access token is no longer valid. After a soft logout, the device can log in again."""

    def __init__(self, *, keeps_device: bool) -> None:
        super().__init__("it has logged this device out", may_have_arrived=False)
        self.keeps_device = keeps_device


ACCOUNT_ERRORS = (RateLimited, LoggedOut)  # these affect every room, not just the current one


class RequestRejected(LastwordError):
    """The server refused the request, and would refuse it again."""

    def __init__(self, status: int, answer: Json) -> None:
        self.status, self.answer, self.code = status, answer, answer.get("errcode")
        self.reason = str(answer.get("error") or f"HTTP {status}")[:300].rstrip(".")
        super().__init__(f"The Matrix server refused: {self.reason}.")


def path(*segments: str) -> str:
    """Return the path of a client API endpoint, with each segment escaped."""
    return "client/v3/" + "/".join(quote(segment, safe="") for segment in segments)


class MatrixClient:
    """An HTTP client for one homeserver. It makes each call once, and leaves retries to callers."""

    def __init__(self, homeserver: str) -> None:
        self.token = ""
        self._base = str(URL(homeserver)).rstrip("/")
        self._http = http_client.session(proxy.from_environment(homeserver), connections=0)

    async def aclose(self) -> None:
        await self._http.close()

    async def call(self, method: str, endpoint: str, body: Json | None = None) -> Json:
        return _parse_object(await self._request(method, endpoint, {}, CALL_S, json=body))

    async def get(self, endpoint: str, query: Mapping[str, str], wait_s: float = 0) -> Json:
        """Make a GET request with a query. `wait_s` is how long the server may hold a long poll."""
        return _parse_object(await self._request("GET", endpoint, query, CALL_S + wait_s))

    async def get_list(self, endpoint: str) -> list[Json]:
        """Make a GET request to an endpoint that returns a JSON array."""
        content = await self._request("GET", endpoint, {}, CALL_S)
        return list(_parse_object(b'{"all": %b}' % content)["all"])

    async def upload(self, content: bytes, content_type: str) -> str:
        """Upload a file, and return its `mxc://` URI."""
        answer = await self._request(
            "POST", "media/v3/upload", {}, FILE_S, content_type, data=content
        )
        return str(_parse_object(answer)["content_uri"])

    async def download(self, uri: str) -> bytes:
        """Download a file. Raises `ValueError` if `uri` is not a valid `mxc://` URI."""
        if not (found := _FILE.fullmatch(uri)):
            raise ValueError(uri)
        endpoint = f"client/v1/media/download/{quote(found[1], safe=':')}/{found[2]}"
        return await self._request("GET", endpoint, {}, FILE_S, max_bytes=limits.FILE_BYTES)

    async def _request(
        self,
        method: str,
        endpoint: str,
        query: Mapping[str, str],
        timeout_s: float,
        content_type: str = "application/json",
        max_bytes: int | None = None,
        **body: Any,
    ) -> bytes:
        url = URL(f"{self._base}/_matrix/{endpoint}", encoded=True).with_query(query)
        headers = {"Content-Type": content_type}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        timeout = aiohttp.ClientTimeout(total=timeout_s)
        content = bytearray()
        try:
            async with self._http.request(
                method, url, headers=headers, timeout=timeout, **body
            ) as response:
                async for chunk in response.content.iter_any():
                    content += chunk
                    if max_bytes and len(content) > max_bytes:
                        raise RequestRejected(413, {"error": f"it is over {max_bytes // 10**6} MB"})
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _unreachable(error, method) from None
        if response.status != 200:
            raise _failure(response.status, bytes(content), response.headers)
        return bytes(content)


def _unreachable(error: Exception, method: str) -> HomeserverUnreachable:
    if isinstance(error, http_client.ProxyFailed):
        cause = str(error)
    elif isinstance(error, aiohttp.ServerDisconnectedError):
        cause = "it closed the connection"
    else:
        cause = http_client.cause(error)
    # aiohttp silently repeats a PUT whose connection broke, so even a failure to connect
    # may follow a try that arrived.
    no_connection = isinstance(error, aiohttp.ClientConnectorError | http_client.ProxyFailed)
    return HomeserverUnreachable(cause, may_have_arrived=method == "PUT" or not no_connection)


def _parse_object(content: bytes) -> Json:
    try:
        if isinstance(value := json.loads(content), dict):
            return value
    except ValueError:
        pass
    raise HomeserverUnreachable("what answers there is no Matrix server")


def _failure(status: int, content: bytes, headers: Mapping[str, str]) -> LastwordError:
    """Return the exception for a response whose status is not 200."""
    try:
        answer = _parse_object(content)
    except HomeserverUnreachable:
        answer = {}  # from a proxy in front of the server
    if status == 429:
        if isinstance(wait_ms := answer.get("retry_after_ms"), int):
            return RateLimited(wait_ms / 1000)
        wait = headers.get("Retry-After", "")
        return RateLimited(int(wait) if wait.isdecimal() else _FLOOD_WAIT_S)
    if answer.get("errcode") == "M_UNKNOWN_TOKEN":
        return LoggedOut(keeps_device=bool(answer.get("soft_logout")))
    if status >= 500 or not (answer or status == 413):
        return ServerError(f"it answered HTTP {status}")
    return RequestRejected(status, answer)
