"""Creates aiohttp sessions that can use an HTTP or SOCKS proxy, and explains connection errors."""

import os
import ssl
from typing import Any

import aiohttp
from aiohttp.connector import Connection

from .proxy import SOCKS_PORT, Proxy


class ProxyFailed(aiohttp.ClientConnectionError):
    """The proxy made no connection, so no request was sent. The message is safe to show."""


def session(
    proxy: Proxy | None, *, connections: int = 100, **options: Any
) -> aiohttp.ClientSession:
    """Return a session that connects through the proxy, if any. 0 `connections` means no limit.

    aiohttp's own `trust_env` is not used, because it supports neither ALL_PROXY nor SOCKS.
    """
    if proxy is None:
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=connections), **options)
    if proxy.url.scheme in ("http", "https"):
        connector = _ProxyErrorConnector(proxy, limit=connections)
        return aiohttp.ClientSession(connector=connector, proxy=proxy.url, **options)
    return aiohttp.ClientSession(connector=_socks_connector(proxy, connections), **options)


def _socks_connector(proxy: Proxy, connections: int) -> aiohttp.TCPConnector:
    from aiohttp_socks import ProxyConnector, ProxyType  # This takes 20 ms to import.

    class Socks(_ProxyErrorConnector, ProxyConnector):
        pass

    url = proxy.url
    return Socks(
        proxy,
        proxy_type=ProxyType.SOCKS4 if url.scheme.startswith("socks4") else ProxyType.SOCKS5,
        host=url.host,
        port=url.port or SOCKS_PORT,
        username=url.user,
        password=url.password,
        # A network that blocks a host often blocks its DNS too, so the proxy resolves the name.
        rdns=url.scheme != "socks4",
        limit=connections,
    )


class _ProxyErrorConnector(aiohttp.TCPConnector):
    def __init__(self, proxy: Proxy, **options: Any) -> None:
        super().__init__(**options)
        self._via_proxy = proxy

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        try:
            return await super().connect(req, *args, **kwargs)
        except Exception as error:  # the SOCKS library's errors have no common base
            raise ProxyFailed(
                f"cannot connect to {req.url.host} through {self._via_proxy}: {cause(error)}"
            ) from None


def cause(error: BaseException) -> str:
    """Say why a connection failed, without aiohttp's own message, whose URL may hold a token."""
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
