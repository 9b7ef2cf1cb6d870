"""Serves `/healthz` and `/metrics`, for monitoring a running bot."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from aiohttp import web

from ..runtime import notices
from ..runtime.outbox.alerts import Fault
from ..runtime.store.reports.counters import ActivityReader
from ..runtime.utils.secrets import scrub
from .server import has_bearer_token

if TYPE_CHECKING:
    from .metrics import Metrics


def routes(
    token: str | None,
    problems: Callable[[], Mapping[str, str | None]],
    faults: Callable[[], Sequence[Fault]],
    loaded_conversations: Callable[[], int],
    database: Path,
) -> list[web.RouteDef]:
    """Return the two routes. The database must exist already.

    `problems` returns what is wrong with each part of the bot, or None for a healthy part.
    `faults` returns what an owner must mend. A restart would not mend a dead login, so a fault
    fails `/healthz` only for a caller who asks for that.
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
        is_trusted, open_faults = is_authorized(request), faults()
        ok = not (failing or (open_faults and "strict" in request.query))
        body: dict[str, object] = {"ok": ok, "failing": list(failing)}
        if open_faults:
            body["faults"] = [_describe(fault, in_full=is_trusted) for fault in open_faults]
        if is_trusted:  # A reason may name a chat or a path.
            body["reasons"] = {part: scrub(problem) for part, problem in failing.items()}
        return web.json_response(body, status=200 if ok else 503)

    async def metrics(request: web.Request) -> web.Response:
        if not is_authorized(request):
            raise web.HTTPUnauthorized(
                text="Send http.token as a bearer token.\n", headers={"WWW-Authenticate": "Bearer"}
            )
        parts, open_faults, loaded = dict(problems()), faults(), loaded_conversations()
        async with scrape_lock:
            text = await asyncio.to_thread(
                lambda: load_metrics().scrape(parts, open_faults, loaded)
            )
        return web.Response(
            body=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
        )

    return [web.get("/healthz", healthz), web.get("/metrics", metrics)]


def _describe(fault: Fault, *, in_full: bool) -> dict[str, str]:
    if not in_full:
        return {"cause": fault.cause}
    reason = scrub(notices.words(fault.notice))
    return {"cause": fault.cause, "subject": fault.subject, "reason": reason}
