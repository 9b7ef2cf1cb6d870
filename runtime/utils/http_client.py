"""An aiohttp session that goes through an HTTP or SOCKS proxy, and says so when that fails."""

import os
import ssl
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from .proxy import SOCKS_PORT, Proxy


class ProxyFailed(aiohttp.ClientConnectionError):
    """No request left. The message is safe to show."""


def session(
    proxy: Proxy | None, *, connections: int = 100, **options: Any
) -> aiohttp.ClientSession:
    """Not `trust_env`, which knows neither ALL_PROXY nor SOCKS. 0 `connections` is no limit."""
    if proxy is None:
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=connections), **options)
    if proxy.url.scheme in ("http", "https"):
        connector = _Named(proxy, limit=connections)
        return aiohttp.ClientSession(connector=connector, proxy=proxy.url, **options)
    return aiohttp.ClientSession(connector=_socks(proxy, connections), **options)


def _socks(proxy: Proxy, connections: int) -> aiohttp.TCPConnector:
    from aiohttp_socks import ProxyConnector, ProxyType  # 20 ms that most starts can save

    class Socks(_Named, ProxyConnector):
        pass

    url = proxy.url
    return Socks(
        proxy,
        proxy_type=ProxyType.SOCKS4 if url.scheme.startswith("socks4") else ProxyType.SOCKS5,
        host=url.host,
        port=url.port or SOCKS_PORT,
        username=url.user,
        password=url.password,
        # Where a host is blocked its name often is too, so the proxy looks it up if it can.
        rdns=url.scheme != "socks4",
        limit=connections,
    )


class _Named(aiohttp.TCPConnector):
    def __init__(self, proxy: Proxy, **options: Any) -> None:
        super().__init__(**options)
        self._through = proxy

    async def connect(self, req: aiohttp.ClientRequest, *more: Any, **named: Any) -> Connection:
        try:
            return await super().connect(req, *more, **named)
        except Exception as error:  # the SOCKS library's errors have no common base
            raise ProxyFailed(
                f"cannot connect to {req.url.host} through {self._through}: {cause(error)}"
            ) from None


def cause(error: BaseException) -> str:
    """Why no connection was made. aiohttp's own words can hold the URL, and so a token."""
    match error:
        case aiohttp.ClientHttpProxyError(status=407):
            return "it wants a user and password that it knows"
        case aiohttp.ClientHttpProxyError():
            return f"it answered HTTP {error.status}"
        case _ if hasattr(error, "error_code"):  # a SOCKS proxy's own refusal
            return str(error)
        case aiohttp.ClientSSLError() | ssl.SSLError():
            return "TLS failed"
        case aiohttp.ClientConnectorDNSError():
            return "the name does not resolve"
        case TimeoutError():
            return "no answer in time"
        case OSError(errno=int(number)):
            return os.strerror(number) if number > 0 else "the name does not resolve"
    if error.__cause__:
        return cause(error.__cause__)
    return "no address answers" if isinstance(error, OSError) else "the answer was not understood"
