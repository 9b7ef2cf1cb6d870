"""Serves a loopback HTTP relay that rewrites Codex's model requests and forwards them."""

import json
import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any, Literal, Self

import aiohttp
from aiohttp import web
from yarl import URL

from ....utils import http_client, proxy
from ....utils.errors import LastwordError
from .. import schema
from . import rewrites, upstream

log = logging.getLogger(__name__)

HOST = "127.0.0.1"
REQUEST_BYTES = 256 * 1024 * 1024  # A request holds a whole history, with its images.

_REWRITES = {"attribute": rewrites.attribute, "merge": rewrites.merge}
_HOP_BY_HOP = {
    "connection",
    "content-length",
    "host",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
}


class Relay:
    """The relay's server, as an async context manager. Responses pass through unchanged."""

    _client: aiohttp.ClientSession
    _port: int

    def __init__(self, mode: Literal["attribute", "merge"]) -> None:
        self._rewrite = _REWRITES[mode]
        self._origin: URL | None = None
        self._stack = AsyncExitStack()
        self._clients = AsyncExitStack()  # These close last, once no request is under way.
        self._stack.push_async_exit(self._clients)

    async def __aenter__(self) -> Self:
        app = web.Application(client_max_size=REQUEST_BYTES)
        app.router.add_route("*", "/{path:.*}", self._handle)
        # When Codex hangs up, so does the relay, and the provider stops spending tokens.
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=1)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, HOST, 0).start()
        self._port = runner.addresses[0][1]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def _connect(self, upstream_url: URL) -> None:
        self._client = http_client.session(
            proxy.from_environment(upstream_url),
            connections=0,
            timeout=aiohttp.ClientTimeout(sock_connect=30),  # Codex has its own other timeouts.
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        )
        self._clients.push_async_callback(self._client.close)
        self._origin = upstream_url.origin()

    def reroute(
        self, config: Mapping[str, Any], account: schema.GetAccountResponse | None
    ) -> dict[str, Any]:
        """Point the relay at the model provider. Return the config that sends a thread via it."""
        provider_url = upstream.base_url(config, account)
        relay_url = provider_url.with_scheme("http").with_host(HOST).with_port(self._port)
        if proxy.from_environment(relay_url):
            raise LastwordError(
                "Codex would send its credentials to the relay through your HTTP proxy. "
                f'Add {HOST} to NO_PROXY, or set relay.late_outputs = "off".'
            )
        if provider_url.origin() != self._origin:
            self._connect(provider_url)
        return upstream.overrides(config, relay_url)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if self._origin is None:
            return _error(503, "The relay does not know Codex's provider yet.")
        if "Upgrade" in request.headers:
            # On a 426, Codex falls back at once.
            return _error(426, "The relay speaks plain HTTP.")
        try:
            body = self._rewritten(await request.read())
        except rewrites.Unmergeable as error:
            return _error(400, str(error), rewrites.UNMERGEABLE)
        try:
            upstream_response = await self._client.request(
                request.method,
                # Only the path and the query are the caller's: the host is always the upstream.
                URL(f"{self._origin}{request.rel_url.raw_path_qs}", encoded=True),
                # aiohttp has already decoded the body.
                headers=_end_to_end(request.headers, "content-encoding"),
                data=body or None,
                allow_redirects=False,
            )
        except http_client.ProxyFailed as error:
            log.warning("The relay %s.", error)
            return _error(502, f"The relay {error}.")
        except (aiohttp.ClientError, TimeoutError) as error:
            # Only the type is logged, because the error's text can quote the URL and the headers.
            log.warning("The relay cannot reach %s: %s.", self._origin.host, type(error).__name__)
            return _error(502, f"The relay cannot reach {self._origin.host}.")
        async with upstream_response:
            if 300 <= upstream_response.status < 400 and "Location" in upstream_response.headers:
                return _error(400, "The provider redirects elsewhere. Correct its base URL.")
            return await _stream(upstream_response, request)

    def _rewritten(self, body: bytes) -> bytes:
        """Return a request's body after the rewrite, or the same bytes if nothing changes."""
        if rewrites.OUTPUT.encode() not in body:
            return body
        try:
            payload = json.loads(body)
            items = self._rewrite(payload["input"])
        except (ValueError, LookupError, TypeError, AttributeError):
            return body  # This is no model request, so the provider can judge it.
        if items == payload["input"]:
            return body
        return json.dumps({**payload, "input": items}, separators=(",", ":")).encode()


async def _stream(
    upstream_response: aiohttp.ClientResponse, request: web.Request
) -> web.StreamResponse:
    response = web.StreamResponse(
        status=upstream_response.status, headers=_end_to_end(upstream_response.headers)
    )
    try:
        await response.prepare(request)
        async for chunk in upstream_response.content.iter_any():
            await response.write(chunk)
    except (aiohttp.ClientError, ConnectionError):
        if request.transport:
            request.transport.close()  # Codex must see that the stream was cut.
    return response


def _end_to_end(headers: Mapping[str, str], *without: str) -> list[tuple[str, str]]:
    dropped = _HOP_BY_HOP.union(without)
    return [(name, value) for name, value in headers.items() if name.lower() not in dropped]


def _error(status: int, message: str, code: str | None = None) -> web.Response:
    error = {"type": "relay_error", "code": code, "message": message}
    return web.json_response({"error": error}, status=status)
