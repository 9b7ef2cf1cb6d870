"""What Lastword's HTTP servers share."""

import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from ..runtime.utils.errors import LastwordError


@asynccontextmanager
async def listening(app: web.Application, host: str, port: int, fix: str) -> AsyncIterator[int]:
    """Yields the port. `fix` is the advice for when it cannot be had."""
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


def bears(request: web.Request, token: str) -> bool:
    scheme, _, given = request.headers.get("Authorization", "").partition(" ")
    right = hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
    return bool(token) and right and scheme.lower() == "bearer"
