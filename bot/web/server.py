"""The `[http]` port."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from aiohttp import web

from bot.settings import HttpOptions
from runtime import limits
from runtime.errors import LastwordError


@asynccontextmanager
async def serving(options: HttpOptions, routes: Sequence[web.RouteDef]) -> AsyncIterator[None]:
    app = web.Application(client_max_size=limits.BODY_BYTES)
    app.add_routes(routes)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, options.host, options.port).start()
        except OSError as error:
            raise LastwordError(
                f"Cannot listen on {options.host}:{options.port}: {error.strerror}. "
                "Change http.port or http.host."
            ) from None
        yield
    finally:
        await runner.cleanup()
