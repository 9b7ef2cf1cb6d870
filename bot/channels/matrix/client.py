"""Calls to the homeserver. Each is tried once, and its error says whether it may have arrived."""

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
_FLOOD_WAIT_S = 5  # if the server names none


class HomeserverUnreachable(LastwordError):
    """It may work later."""

    def __init__(self, cause: str, *, may_have_arrived: bool = True) -> None:
        super().__init__(
            f"The Matrix server cannot be reached: {cause}. "
            "Check the network and matrix.homeserver."
        )
        self.cause = cause
        self.may_have_arrived = may_have_arrived


class ServerError(HomeserverUnreachable):
    pass


class RateLimited(HomeserverUnreachable):
    def __init__(self, wait_s: float) -> None:
        super().__init__(f"it asks for a wait of {wait_s:.0f} s", may_have_arrived=False)
        self.wait_s = wait_s


class LoggedOut(HomeserverUnreachable):
    def __init__(self, *, keeps_device: bool) -> None:
        super().__init__("it has logged this device out", may_have_arrived=False)
        self.keeps_device = keeps_device


ACCOUNT_ERRORS = (RateLimited, LoggedOut)  # these concern every room, whichever call met them


class Rejected(LastwordError):
    """The same call would be rejected again."""

    def __init__(self, status: int, answer: Json) -> None:
        self.status, self.answer, self.code = status, answer, answer.get("errcode")
        self.reason = str(answer.get("error") or f"HTTP {status}")[:300].rstrip(".")
        super().__init__(f"The Matrix server refused: {self.reason}.")


def path(*steps: str) -> str:
    return "client/v3/" + "/".join(quote(step, safe="") for step in steps)


class MatrixClient:
    def __init__(self, homeserver: str) -> None:
        self.token = ""
        self._base = str(URL(homeserver)).rstrip("/")
        self._http = http_client.session(proxy.from_environment(homeserver), connections=0)

    async def aclose(self) -> None:
        await self._http.close()

    async def call(self, method: str, where: str, body: Json | None = None) -> Json:
        return _object(await self._request(method, where, {}, CALL_S, json=body))

    async def get(self, where: str, query: Mapping[str, str], wait_s: float = 0) -> Json:
        """`wait_s` is how long the server may hold the call on purpose."""
        return _object(await self._request("GET", where, query, CALL_S + wait_s))

    async def listing(self, where: str) -> list[Json]:
        """For the few calls whose answer is a list."""
        content = await self._request("GET", where, {}, CALL_S)
        return list(_object(b'{"all": %b}' % content)["all"])

    async def upload(self, content: bytes, kind: str) -> str:
        answer = await self._request("POST", "media/v3/upload", {}, FILE_S, kind, data=content)
        return str(_object(answer)["content_uri"])

    async def download(self, uri: str) -> bytes:
        """Raises `ValueError` for what is no file's address."""
        if not (found := _FILE.fullmatch(uri)):
            raise ValueError(uri)
        where = f"client/v1/media/download/{quote(found[1], safe=':')}/{found[2]}"
        return await self._request("GET", where, {}, FILE_S, most=limits.FILE_BYTES)

    async def _request(
        self,
        method: str,
        where: str,
        query: Mapping[str, str],
        timeout_s: float,
        kind: str = "application/json",
        most: int | None = None,
        **body: Any,
    ) -> bytes:
        url = URL(f"{self._base}/_matrix/{where}", encoded=True).with_query(query)
        headers = {"Content-Type": kind}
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
                    if most and len(content) > most:
                        raise Rejected(413, {"error": f"it is over {most // 10**6} MB"})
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


def _object(content: bytes) -> Json:
    try:
        if isinstance(value := json.loads(content), dict):
            return value
    except ValueError:
        pass
    raise HomeserverUnreachable("what answers there is no Matrix server")


def _failure(status: int, content: bytes, headers: Mapping[str, str]) -> LastwordError:
    try:
        answer = _object(content)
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
    return Rejected(status, answer)
