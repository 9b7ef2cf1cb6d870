"""Serves the inspection page on loopback, to those who have its secret link."""

import hmac
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from ..web.server import listening
from .pages import Pages

# The Host header may have any port, because a tunnel can change it.
_HOSTS = ("127.0.0.1", "localhost")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@asynccontextmanager
async def serving(database: Path, port: int = 0) -> AsyncIterator[str]:
    """Serve the page while the block runs, and yield its link."""
    # The token is in the path: a cookie would also go to every other port of this host.
    token = secrets.token_urlsafe(24)
    pages = Pages(database, root=f"/{token}/")
    app = web.Application(middlewares=[_guard(token), pages.explain_errors])
    app.add_routes(pages.routes())
    app.on_response_prepare.append(_add_headers)
    async with listening(app, _HOSTS[0], port, "Give another --port.") as taken:
        yield f"http://{_HOSTS[0]}:{taken}/{token}/"


def _guard(token: str) -> Middleware:
    """Return a middleware that refuses requests with a foreign Host header or a wrong token."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get("Host", "").partition(":")[0] not in _HOSTS:
            raise web.HTTPForbidden(text="This page answers only as 127.0.0.1 or localhost.\n")
        offered = request.path.removeprefix("/").partition("/")[0]
        if not hmac.compare_digest(offered.encode(errors="replace"), token.encode()):
            raise web.HTTPForbidden(text="Open the link that `lastword inspect` printed.\n")
        if request.path == f"/{token}":
            raise web.HTTPFound(f"/{token}/")
        return await handler(request)

    return guard


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
