"""Which proxy a connection goes through. Its password is in no message."""

from dataclasses import dataclass, field
from urllib.request import getproxies, proxy_bypass

from yarl import URL

from runtime.support import secrets
from runtime.support.errors import LastwordError

_SCHEMES = ("http", "https", "socks", "socks4", "socks4a", "socks5", "socks5h")
_FORM = "an HTTP or SOCKS address, such as socks5://user:password@127.0.0.1:1080"


@dataclass(frozen=True, slots=True)
class Proxy:
    url: URL = field(repr=False)
    named_by: str  # the setting or variable

    def __str__(self) -> str:
        return f"the proxy {self.url.origin()} (from {self.named_by})"


def parse(text: str) -> URL:
    """Raises `ValueError`. As for curl, an address with no scheme is that of an HTTP proxy."""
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


def from_environment(target: str | URL) -> Proxy | None:
    """HTTPS_PROXY or HTTP_PROXY, or else ALL_PROXY, unless NO_PROXY names the host."""
    scheme, _, rest = str(target).partition("://")
    host, proxies = rest.partition("/")[0].rpartition("@")[2], getproxies()
    kind = scheme if scheme in proxies else "all"
    if kind not in proxies or proxy_bypass(host):
        return None
    variable = f"{kind.upper()}_PROXY"
    try:
        return Proxy(parse(proxies[kind]), variable)
    except ValueError as error:
        raise LastwordError(f"{variable} {error}.") from None
