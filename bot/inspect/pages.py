"""Handles the inspection page's requests: the list, one turn or input, the jobs and the charts."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from .. import formatting
from ..runtime.store.reports import people
from ..runtime.store.reports.history import OUTCOMES, Filter, History, UnknownTurn
from ..runtime.store.reports.stats import stats
from ..runtime.store.reports.unassigned import unassigned_inputs
from ..runtime.utils.clock import from_timestamp
from ..runtime.utils.console import visible
from ..runtime.utils.errors import LastwordError
from . import jobs, query, rows
from .charts import charts
from .chat import chats, unassigned_bubbles
from .photos import photo
from .summary import verdict
from .text_output import describe_outcome
from .waterfall import waterfall

_PERIODS = (7, 30, 90)
_ID = "{id:[0-9]{1,30}}"


class Pages:
    def __init__(self, database: Path, root: str) -> None:
        self._history = History(database)
        self._root = root
        self._templates = Environment(
            loader=PackageLoader("lastword.inspect"),
            autoescape=True,
            finalize=lambda value: value if isinstance(value, Markup) else visible(value),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.globals |= {"root": root, "words": formatting, "listed": self._list_url}
        self._templates.filters["prose"] = lambda text: escape(formatting.prose(text))

    def routes(self) -> list[web.AbstractRouteDef]:
        pages = {
            "": self._turns,
            f"turns/{_ID}": self._turn,
            f"inputs/{_ID}": self._input,
            f"{{table:inputs|sends}}/{_ID}/photos/{{number:[0-9]{{1,4}}}}": self._photo,
            "jobs": self._jobs,
            "stats": self._stats,
            "alive": self._alive,
        }
        return [
            *(web.get(self._root + path, _in_thread(page)) for path, page in pages.items()),
            web.static(self._root + "static", Path(__file__).with_name("static")),
        ]

    @web.middleware
    async def explain_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except web.HTTPBadRequest as error:
            return self._page(request, "error", 400, problem=error.text)
        except web.HTTPNotFound:
            return self._page(request, "error", 404, problem="There is no such page.")
        except LastwordError as error:
            status = 404 if isinstance(error, UnknownTurn) else 503
            return self._page(request, "error", status, problem=str(error))

    def _turns(self, request: web.Request) -> web.Response:
        wanted, place = query.filter_of(request, self._history), query.place_of(request)
        return self._page(
            request,
            "turns",
            form=query.form_of(request),
            linked=query.LINKED,
            outcomes=OUTCOMES,
            people=people.senders(self._history.path, also=wanted.person),
            periods=sorted({*_PERIODS, query.days_of(request) or _PERIODS[0]}),
            found=rows.page_of(self._history, wanted, *place),
            paged=any(place),
            bot_runs=self._history.bot_runs(),
            live=True,
        )

    def _turn(self, request: web.Request) -> web.Response:
        detail = self._history.turn_detail(int(request.match_info["id"]))
        before, after = self._history.neighbours(detail.turn)
        return self._page(
            request,
            "turn",
            turn=detail.turn,
            people={row.person: row.sender for row in detail.inputs if row.person},
            before=before,
            after=after,
            cost_usd=detail.cost_usd,
            verdict=verdict(detail),
            chats=chats(detail, self._history),
            jobs=jobs.added_by(self._history.path, detail.turn.id, detail.read_at),
            waterfall=waterfall(detail),
            bot_runs=detail.bot_runs,
            live=not detail.turn.ended_at
            or any(not delivery.settled_at for delivery in detail.deliveries),
        )

    def _input(self, request: web.Request) -> web.Response:
        if not (row := self._history.input(int(request.match_info["id"]))):
            raise web.HTTPNotFound
        found = unassigned_inputs(self._history.path, Filter(among=frozenset([row.id])), limit=1)
        if not found:
            row = self._history.input(row.id) or row  # it may have got its turn just now
            if not row.turn_id:
                raise web.HTTPNotFound
            raise web.HTTPFound(f"{self._root}turns/{row.turn_id}")
        [unassigned] = found
        return self._page(
            request,
            "input",
            input=row,
            fate=describe_outcome(unassigned),
            chats={"Chat": unassigned_bubbles(unassigned)},
            bot_runs=self._history.bot_runs(),
            live=not row.settled_at or bool(unassigned.reply and not unassigned.reply.settled_at),
        )

    def _photo(self, request: web.Request) -> web.Response:
        match, history = request.match_info, self._history
        row = (history.input if match["table"] == "inputs" else history.delivery)(int(match["id"]))
        if not (found := row and photo(row, int(match["number"]))):
            raise web.HTTPNotFound
        return web.Response(content_type=found[0], body=found[1])

    def _jobs(self, request: web.Request) -> web.Response:
        number, linked = query.jobs_place_of(request)
        return self._page(
            request,
            "jobs",
            found=jobs.page_of(self._history.path, number, linked, time.time()),
            number=number,
            bot_runs=self._history.bot_runs(),
            live=True,
        )

    def _stats(self, request: web.Request) -> web.Response:
        period, zone = query.days_of(request) or _PERIODS[0], query.zone_of(request)
        since = query.start_of(period)
        first, today = datetime.fromtimestamp(since, zone).date(), datetime.now(zone).date()
        days = [str(first + timedelta(later)) for later in range((today - first).days + 1)]
        figures = stats(self._history.path, since, zone=zone)
        return self._page(
            request,
            "stats",
            stats=figures,
            charts=charts(figures, days),
            period=period,
            periods=_PERIODS,
            spending=people.by_person(self._history.path, time.time()),
            bot_runs=self._history.bot_runs(),
        )

    def _alive(self, request: web.Request) -> web.Response:
        """Answer a page that does not update, so that it can tell when this server has stopped."""
        return web.json_response({"bot_runs": self._history.bot_runs()})

    def _list_url(self, **filters: object) -> str:
        given = {name: value for name, value in filters.items() if value}
        return f"{self._root}?{urlencode(given, errors='replace')}".removesuffix("?")

    def _page(
        self, request: web.Request, name: str, status: int = 200, **values: object
    ) -> web.Response:
        """Render a template, with times in the reader's zone."""
        zone = query.zone_of(request)

        def local(stamp: str, form: str = "%Y-%m-%d %H:%M") -> str:
            return datetime.fromtimestamp(from_timestamp(stamp), zone).strftime(form)

        zone_name = getattr(zone, "key", None) or datetime.now(zone).tzname()
        template = self._templates.get_template(f"{name}.html")
        html = template.render(page=name, local=local, zone=zone_name, **values)
        return web.Response(text=html, status=status, content_type="text/html")


def _in_thread(
    page: Callable[[web.Request], web.Response],
) -> Callable[[web.Request], Awaitable[web.Response]]:
    """Wrap a page so that its database queries do not block the event loop."""

    async def handler(request: web.Request) -> web.Response:
        return await asyncio.to_thread(page, request)

    return handler
