"""Serves `/healthz` and `/metrics`, for monitoring a running bot."""

import asyncio
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from ..runtime.store.reports.counters import ActivityReader
from ..runtime.utils.secrets import scrub
from .server import has_bearer_token

if TYPE_CHECKING:
    from .metrics import Metrics


def routes(
    token: str | None,
    problems: Callable[[], Mapping[str, str | None]],
    loaded_conversations: Callable[[], int],
    database: Path,
) -> list[web.RouteDef]:
    """Return the two routes. The database must exist already.

    `problems` returns what is wrong with each part of the bot, or None for a healthy part.
    """
    activity = ActivityReader(database)
    scrape_lock = asyncio.Lock()

    def is_authorized(request: web.Request) -> bool:
        return not token or has_bearer_token(request, token)

    @cache
    def load_metrics() -> "Metrics":
        from .metrics import Metrics

        return Metrics(activity)

    async def healthz(request: web.Request) -> web.Response:
        parts = problems()
        failing = {part: problem for part, problem in parts.items() if problem}
        body: dict[str, object] = {"ok": not failing, "failing": list(failing)}
        if is_authorized(request):  # A reason may name a chat or a path.
            body["reasons"] = {part: scrub(problem) for part, problem in failing.items()}
        return web.json_response(body, status=503 if failing else 200)

    async def metrics(request: web.Request) -> web.Response:
        if not is_authorized(request):
            raise web.HTTPUnauthorized(
                text="Send http.token as a bearer token.\n", headers={"WWW-Authenticate": "Bearer"}
            )
        parts, loaded = dict(problems()), loaded_conversations()
        async with scrape_lock:
            text = await asyncio.to_thread(lambda: load_metrics().scrape(parts, loaded))
        return web.Response(
            body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    return [web.get("/healthz", healthz), web.get("/metrics", metrics)]
