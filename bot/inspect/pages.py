"""The three pages: the list of turns, one turn, and the charts."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, date, datetime
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from runtime.store.reports.history import OUTCOMES, Filter, History, UnknownTurn
from runtime.store.reports.stats import stats
from runtime.support.clock import unstamp
from runtime.support.errors import LastwordError

from .. import words
from .charts import charts
from .chat import bubbles
from .verdict import verdict
from .waterfall import waterfall

PAGE_TURNS = 50
_DAY_S = 86_400
_PERIODS = (7, 30, 90)


class Pages:
    def __init__(self, database: Path, root: str) -> None:
        self._history = History(database)
        self._root = root
        self._templates = Environment(
            loader=PackageLoader("lastword.inspect"),
            autoescape=True,
            finalize=lambda value: value if isinstance(value, Markup) else words.visible(value),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals |= {"root": root, "words": words, "unstamp": unstamp}

    def routes(self) -> list[web.AbstractRouteDef]:
        return [
            web.get(self._root, _in_thread(self._turns)),
            web.get(self._root + r"turns/{id:[0-9]{1,30}}", _in_thread(self._turn)),
            web.get(self._root + "stats", _in_thread(self._stats)),
            web.static(self._root + "static", Path(__file__).with_name("static")),
        ]

    @web.middleware
    async def explain_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPBadRequest as error:
            return self._page("error", 400, problem=error.text)
        except web.HTTPNotFound:
            return self._page("error", 404, problem="There is no such page.")
        except LastwordError as error:
            status = 404 if isinstance(error, UnknownTurn) else 503
            return self._page("error", status, problem=str(error))

    def _turns(self, request: web.Request) -> web.Response:
        names = ("search", "outcome", "conversation", "day")
        form = {name: request.query.get(name, "").strip() for name in names}
        if form["outcome"] not in ("", *OUTCOMES):
            raise web.HTTPBadRequest(text=f"An outcome is one of {', '.join(OUTCOMES)}.")
        since = _midnight(form["day"]) if form["day"] else None
        below = _number(request, "below", most=10**18)
        wanted = Filter(
            conversation=form["conversation"],
            outcome=form["outcome"],
            since=since,
            until=None if since is None else since + _DAY_S,
            search=form["search"],
            below=below,
        )
        found = self._history.turns(wanted, limit=PAGE_TURNS + 1)
        shown = found[:PAGE_TURNS]
        return self._page(
            "turns",
            form=form,
            outcomes=OUTCOMES,
            summaries=shown,
            paged=below is not None,
            older=shown[-1].turn.id if len(found) > PAGE_TURNS else None,
            # A search may read every turn, which is too much to repeat for nothing.
            live=not form["search"] or any(not each.turn.ended_at for each in shown),
        )

    def _turn(self, request: web.Request) -> web.Response:
        story = self._history.story(int(request.match_info["id"]))
        return self._page(
            "turn",
            turn=story.turn,
            verdict=verdict(story),
            bubbles=bubbles(story),
            waterfall=waterfall(story, time.time()),
            live=not story.turn.ended_at or any(not each.settled_at for each in story.deliveries),
        )

    def _stats(self, request: web.Request) -> web.Response:
        period = _number(request, "days", most=366) or _PERIODS[0]
        today = datetime.now(UTC).toordinal()
        days = [str(date.fromordinal(today - ago)) for ago in reversed(range(period))]
        figures = stats(self._history.path, _midnight(days[0]))
        return self._page(
            "stats", stats=figures, charts=charts(figures, days), period=period, periods=_PERIODS
        )

    def _page(self, name: str, status: int = 200, **values: object) -> web.Response:
        html = self._templates.get_template(f"{name}.html").render(page=name, **values)
        return web.Response(text=html, status=status, content_type="text/html")


def _in_thread(
    page: Callable[[web.Request], web.Response],
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handler(request: web.Request) -> web.Response:
        return await asyncio.to_thread(page, request)

    return handler


def _number(request: web.Request, name: str, most: int) -> int | None:
    if not (text := request.query.get(name)):
        return None
    if not (re.fullmatch(r"[0-9]{1,19}", text) and 1 <= int(text) <= most):
        raise web.HTTPBadRequest(text=f"“{name}” is a whole number from 1 to {most:,}.")
    return int(text)


def _midnight(day: str) -> float:
    try:
        midnight = datetime.strptime(day, "%Y-%m-%d").replace(tzinfo=UTC)
    except ValueError:
        midnight = None
    if not (midnight and 1970 <= midnight.year < 9999):
        raise web.HTTPBadRequest(text="A day is written like 2026-03-01, and is after 1969.")
    return midnight.timestamp()
