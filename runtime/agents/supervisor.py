"""The engine's end of one agent: keeps it running, carries orders to it and hands out its news."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TypeVar

from ..types.agent import (
    Abort,
    AgentError,
    AgentEvent,
    CliThread,
    CliThreads,
    Close,
    Closed,
    Compact,
    ConversationEvent,
    CopiedIn,
    CopyIn,
    Died,
    Down,
    Ended,
    Failure,
    FailureKind,
    HandedOff,
    HandOff,
    Limits,
    ListCliThreads,
    ListModels,
    ListSkills,
    Models,
    Opened,
    Order,
    RateLimitWindow,
    ReadLimits,
    Ready,
    Reply,
    Report,
    Request,
    Setup,
    Skill,
    Skills,
    Start,
    Steer,
    TerminalEvent,
)
from ..types.agent_base import Agent, Reports
from ..utils.clock import Clock, backoff
from ..utils.errors import LastwordError
from ..utils.fault_isolation import IsolatedError, run_isolated
from .validation import InvalidEvent, validate

log = logging.getLogger(__name__)

T = TypeVar("T")

REQUEST_TIMEOUT_S = 15
COPY_TIMEOUT_S = 60  # for a request that copies a whole thread
STEADY_S = 10  # an agent that lasted this long starts the back-off afresh


def new_id() -> str:
    return os.urandom(8).hex()


@dataclass(frozen=True, slots=True)
class _Exchange:
    order: Start | Request
    listener: Callable[[AgentEvent], None]


class AgentHandle:
    """`hear` takes the news that belongs to a conversation, and to none of its runs.

    `went_down` is called whenever the agent has stopped working.
    """

    def __init__(
        self,
        agent: Agent,
        hear: Callable[[ConversationEvent], None],
        went_down: Callable[[], None],
        clock: Clock,
    ) -> None:
        self.agent = agent
        self.up = False
        self.was_ready = asyncio.Event()
        self._hear = hear
        self._went_down = went_down
        self._clock = clock
        self._orders: asyncio.Queue[Order] = asyncio.Queue()
        self._needed = asyncio.Event()
        self._exchanges: dict[str, _Exchange] = {}  # those under way, by their order's id
        self._last_report = 0

    @property
    def started(self) -> bool:
        return self._needed.is_set()

    @property
    def idle(self) -> bool:
        """The agent has taken every order."""
        return self._orders.empty()

    @property
    def busy(self) -> bool:
        """Some exchange has not had its last news."""
        return bool(self._exchanges)

    def begin(self, order: Start | Request, listener: Callable[[AgentEvent], None]) -> None:
        """The listener hears nothing before this returns, and nothing after the last news."""
        self._exchanges[order.id] = _Exchange(order, listener)
        self._orders.put_nowait(order)
        self._needed.set()

    def send(self, order: Steer | Reply | Abort) -> None:
        if order.run in self._exchanges or isinstance(order, Abort):
            self._orders.put_nowait(order)

    # Plain requests. Each raises `AgentError` if the agent fails, stops or does not answer in time.

    async def list_models(self, timeout_s: float = REQUEST_TIMEOUT_S) -> Models:
        return await self._request(ListModels(new_id()), Models, timeout_s)

    async def read_limits(self) -> tuple[RateLimitWindow, ...]:
        return (await self._request(ReadLimits(new_id()), Limits)).windows

    async def list_skills(
        self, workspace: Path, timeout_s: float = REQUEST_TIMEOUT_S
    ) -> tuple[Skill, ...]:
        return (await self._request(ListSkills(new_id(), workspace), Skills, timeout_s)).skills

    async def list_cli_threads(self, workspace: Path) -> tuple[CliThread, ...]:
        return (await self._request(ListCliThreads(new_id(), workspace), CliThreads)).threads

    async def copy_in(self, conversation: str, setup: Setup, cli_thread: str) -> str:
        """Copy a thread of the agent's own CLI for a conversation, and return the copy's id."""
        order = CopyIn(new_id(), conversation, setup, cli_thread)
        return (await self._request(order, CopiedIn, COPY_TIMEOUT_S)).thread

    async def hand_off(self, conversation: str, setup: Setup) -> HandedOff:
        """Copy a conversation's thread for the agent's own CLI, and return how to open it."""
        order = HandOff(new_id(), conversation, setup)
        return await self._request(order, HandedOff, COPY_TIMEOUT_S)

    async def compact(
        self, conversation: str, setup: Setup, timeout_s: float, on_opened: Callable[[str], None]
    ) -> None:
        """Shorten a conversation's thread. `on_opened` gets the id of a thread that replaces it."""

        def on_event(event: AgentEvent) -> None:
            if isinstance(event, Opened):
                on_opened(event.thread)

        await self._request(Compact(new_id(), conversation, setup), Ended, timeout_s, on_event)

    async def stop_background(self, conversation: str, command: str | None = None) -> int:
        """Stop one background command of a conversation, or all. Return how many were stopped."""
        return (await self._request(Close(new_id(), conversation, command), Closed)).count

    def stop_background_nowait(self, conversation: str, command: str | None = None) -> None:
        """Do the same as `stop_background`, but do not wait for the agent's answer."""
        self.begin(Close(new_id(), conversation, command), lambda event: None)

    async def _request(
        self,
        order: Request,
        answer: type[T],
        timeout_s: float = REQUEST_TIMEOUT_S,
        meanwhile: Callable[[AgentEvent], None] = lambda news: None,
    ) -> T:
        """Raises `AgentError`."""
        heard: asyncio.Queue[AgentEvent] = asyncio.Queue()
        self.begin(order, heard.put_nowait)
        try:
            async with self._clock.timeout(timeout_s):
                while not isinstance(news := await heard.get(), TerminalEvent):
                    meanwhile(news)
        except TimeoutError:
            raise AgentError(f"{self.agent.title} did not answer. Please try again.") from None
        finally:
            if self._exchanges.pop(order.id, None) and isinstance(order, Compact):
                self.send(Abort(order.id))
        if isinstance(news, Ended) and news.failure:
            raise AgentError(news.failure.detail)
        if not isinstance(news, answer):
            raise AgentError(f"{self.agent.title} stopped. Please try again.")
        return news

    async def run(self, *, essential: bool) -> None:
        """Until cancelled. Only an essential agent starts before it is needed.

        Raises `LastwordError` if an essential one is not fit for work at its start.
        """
        if essential:
            self._needed.set()
        failures, title = count(1), self.agent.title
        while await self._needed.wait():
            began = self._clock.monotonic()
            ending: Ended | Died = Died()
            try:
                await self._serve()
                cause = f"The agent {title} stopped by itself."
            except IsolatedError as fault:
                cause = f"The agent {title} {fault}. The log has the traceback."
            except LastwordError as error:
                cause = str(error)
                ending = Ended(Failure(FailureKind.OTHER, " ".join(cause.split())))
            except Exception:
                log.exception("A report of the agent %s could not be taken.", title)
                cause = f"The agent {title} gave a faulty report. The log has the traceback."
            if essential and not self.was_ready.is_set():
                raise LastwordError(cause)
            log.error("%s", cause)
            self._end_all(ending, essential=essential)
            if self._clock.monotonic() - began > STEADY_S:
                failures = count(1)
            await self._clock.sleep(backoff(next(failures), first=0.05))

    async def _serve(self) -> None:
        reports, self._last_report = Reports(), 0
        what, orders = f"The agent {self.agent.title}", _each_of(self._orders)
        work = partial(self.agent.run, orders, reports)
        try:
            # Both end together: what the agent says as it is shut down is no news.
            async with asyncio.TaskGroup() as group:
                reading = group.create_task(self._read(reports))
                running = group.create_task(
                    run_isolated(what, work, None, self._clock, expected=(LastwordError,))
                )
                running.add_done_callback(lambda _: reading.cancel())
        except ExceptionGroup as errors:
            self._take_rest(reports)
            raise errors.exceptions[0] from None
        self._take_rest(reports)

    async def _read(self, reports: Reports) -> None:
        while True:
            self._take(await reports.next())

    def _take_rest(self, reports: Reports) -> None:
        for report in reports.rest():
            self._take(report)

    def _take(self, report: Report) -> None:
        if report.number <= self._last_report:
            return
        self._last_report = report.number
        exchange = self._exchanges.get(report.about or "")
        try:
            news = validate(report.news, exchange.order if exchange else None)
        except InvalidEvent as mistake:
            self._reject(mistake, exchange)
            return
        if isinstance(news, Ready | Down):
            self.up = isinstance(news, Ready)
            if self.up:
                self.was_ready.set()
            else:
                self._went_down()
        elif isinstance(news, ConversationEvent):
            self._hear(news)
        elif exchange:
            if isinstance(news, TerminalEvent):
                del self._exchanges[exchange.order.id]
            exchange.listener(news)
        elif report.about is None:
            self._reject(InvalidEvent(f"{type(news).__name__} came without its order's id"), None)

    def _reject(self, mistake: InvalidEvent, exchange: _Exchange | None) -> None:
        """End the exchange that an invalid report was about. The agent's other work goes on."""
        log.error("The agent %s gave an invalid report: %s.", self.agent.title, mistake)
        if not exchange:
            return
        del self._exchanges[exchange.order.id]
        if isinstance(exchange.order, Start | Compact):
            self.send(Abort(exchange.order.id))
        cause = f"{self.agent.title} gave an invalid report, and the log has the cause."
        exchange.listener(Ended(Failure(FailureKind.OTHER, cause)))

    def _end_all(self, ending: Ended | Died, *, essential: bool) -> None:
        """With the orders that it had not taken. New ones go to its next life."""
        self.up, self._orders = False, asyncio.Queue()
        if not essential:
            self._needed.clear()
        # One by one, so that each listener finds the link `busy` with the rest.
        for exchange in [*self._exchanges]:
            self._exchanges.pop(exchange).listener(ending)
        self._went_down()


async def _each_of(orders: asyncio.Queue[Order]) -> AsyncIterator[Order]:
    while True:
        yield await orders.get()
