"""Runs an aiohttp application on a port, and checks the bearer token of a request."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from ..runtime.utils.errors import LastwordError


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, fix: str) -> AsyncIterator[int]:
    """Serve the application and yield its port. `fix` is the advice if it cannot be bound."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            cause = str(error.strerror).rpartition("): ")[2]  # asyncio repeats the address
            raise LastwordError(f"Cannot listen on {host}:{port}: {cause}. {fix}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def has_bearer_token(request: web.Request, token: str) -> bool:
    """Return whether the request carries this token. An empty token matches nothing."""
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    matches = hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
    return bool(token) and matches and scheme.lower() == "bearer"
