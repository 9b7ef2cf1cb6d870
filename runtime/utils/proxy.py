"""Chooses the proxy for a connection, and opens tunnels through it. Passwords are never shown."""

import asyncio
import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL

from . import secrets
from .errors import LastwordError

_SCHEMES = ("http", "https", "socks", "socks4", "socks4a", "socks5", "socks5h")
SOCKS_PORT = 1080
_FORM = "an HTTP or SOCKS address, such as socks5://user:password@127.0.0.1:1080"


@dataclass(frozen=True, slots=True)
class Proxy:
    url: URL = field(repr=False)
    named_by: str  # the setting or variable

    def __str__(self) -> str:
        return f"the proxy {self.url.origin()} (from {self.named_by})"


def parse(text: str) -> URL:
    """Parse a proxy's address, or raise `ValueError`. As in curl, no scheme means an HTTP proxy."""
    text = text.strip()
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        url = URL()  # the error may quote the password
    # An unescaped / or # in a password would leave the rest of it in the path.
    if url.scheme not in _SCHEMES or not url.host or url.relative() not in (URL(), URL("/")):
        raise ValueError(f"must be {_FORM}")
    for password in (url.password, url.raw_password):
        secrets.hide(password or "")
    return url


def from_environment(target: str | URL, env: Mapping[str, str] = os.environ) -> Proxy | None:
    """Return the proxy that HTTPS_PROXY, HTTP_PROXY or ALL_PROXY gives, unless NO_PROXY applies."""
    scheme, _, rest = str(target).partition("://")
    host = rest.partition("/")[0].rpartition("@")[2]
    # A name in lower case sorts last, and so wins.
    named = {name.lower(): env[name] for name in sorted(env) if name.lower().endswith("_proxy")}
    proxies = {name.removesuffix("_proxy"): value for name, value in named.items() if value}
    kind = scheme if scheme in proxies else "all"
    if kind not in proxies or proxy_bypass_environment(host, proxies):
        return None
    variable = f"{kind.upper()}_PROXY"
    try:
        return Proxy(parse(proxies[kind]), variable)
    except ValueError as error:
        raise LastwordError(f"{variable} {error}.") from None


async def tunnel(
    proxy: Proxy, host: str, port: int
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Open a TCP connection through the proxy. Raises `OSError` or `LastwordError`."""
    from python_socks import ProxyError, ProxyType  # Most bots never need this import.
    from python_socks.async_.asyncio.v2 import Proxy as Client

    url = proxy.url
    socks = ProxyType.SOCKS4 if url.scheme.startswith("socks4") else ProxyType.SOCKS5
    client = Client(
        ProxyType.HTTP if url.scheme.startswith("http") else socks,
        url.host or "",
        url.port or SOCKS_PORT,
        url.user,
        url.password,
        rdns=url.scheme != "socks4",
        proxy_ssl=ssl.create_default_context() if url.scheme == "https" else None,
    )
    try:
        stream = await client.connect(host, port)
    except ProxyError as error:
        raise LastwordError(f"{proxy} answered: {error}") from None
    return stream.reader, stream.writer
