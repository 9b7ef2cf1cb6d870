"""`/healthz` and `/metrics`."""

import asyncio
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from ..runtime.store.reports.counters import ActivityReader
from ..runtime.utils.secrets import scrub
from .server import bears

if TYPE_CHECKING:
    from .metrics import Metrics


def routes(
    token: str | None, problems: Callable[[], Mapping[str, str | None]], database: Path
) -> list[web.RouteDef]:
    """`problems` maps each part to what is wrong with it, or None. The database must exist."""
    tally = ActivityReader(database)
    one_at_a_time = asyncio.Lock()

    def trusted(request: web.Request) -> bool:
        return not token or bears(request, token)

    @cache
    def meters() -> "Metrics":
        from .metrics import Metrics

        return Metrics(tally)

    async def healthz(request: web.Request) -> web.Response:
        parts = problems()
        failing = {part: problem for part, problem in parts.items() if problem}
        body: dict[str, object] = {"ok": not failing, "failing": list(failing)}
        if trusted(request):  # a reason may name a chat or a path
            body["reasons"] = {part: scrub(problem) for part, problem in failing.items()}
        return web.json_response(body, status=503 if failing else 200)

    async def metrics(request: web.Request) -> web.Response:
        if not trusted(request):
            raise web.HTTPUnauthorized(
                text="Send http.token as a bearer token.\n", headers={"WWW-Authenticate": "Bearer"}
            )
        parts = dict(problems())
        async with one_at_a_time:
            text = await asyncio.to_thread(lambda: meters().scrape(parts))
        return web.Response(
            body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    return [web.get("/healthz", healthz), web.get("/metrics", metrics)]
