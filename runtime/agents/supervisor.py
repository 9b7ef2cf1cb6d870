"""Keeps one agent running, sends it the engine's orders and routes its events to listeners."""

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
STABLE_AFTER_S = 10  # the restart back-off is reset once an agent has run for this long


def new_id() -> str:
    return os.urandom(8).hex()


@dataclass(frozen=True, slots=True)
class _OpenOrder:
    """A run or request that the agent has not finished yet."""

    order: Start | Request
    listener: Callable[[AgentEvent], None]


class AgentHandle:
    """The engine's interface to one agent. It can start the agent before it is connected."""

    def __init__(self, agent: Agent, clock: Clock) -> None:
        self.agent = agent
        self.up = False
        self.problem: str | None = None  # why it is not up, if that is known
        self.was_ready = asyncio.Event()
        self._on_conversation_event: Callable[[ConversationEvent], None] = lambda event: None
        self._on_down: Callable[[], None] = lambda: None
        self._clock = clock
        self._orders: asyncio.Queue[Order] = asyncio.Queue()
        self._needed = asyncio.Event()
        self._open: dict[str, _OpenOrder] = {}  # by order id
        self._last_report = 0

    def connect(
        self,
        on_conversation_event: Callable[[ConversationEvent], None],
        on_down: Callable[[], None],
    ) -> None:
        """Set the listeners, before the first order is sent.

        `on_conversation_event` gets the events that belong to a conversation but to none of its
        runs. `on_down` is called whenever the agent has stopped working.
        """
        self._on_conversation_event = on_conversation_event
        self._on_down = on_down

    @property
    def started(self) -> bool:
        return self._needed.is_set()

    @property
    def idle(self) -> bool:
        """Whether the agent has read every order that it was sent."""
        return self._orders.empty()

    @property
    def busy(self) -> bool:
        """Whether the agent has an unfinished run or request."""
        return bool(self._open)

    def conversations(self) -> set[str]:
        """Return the conversations for which the agent has an unfinished run or request."""
        orders = (open_order.order for open_order in self._open.values())
        return {order.conversation for order in orders if hasattr(order, "conversation")}

    def begin(self, order: Start | Request, listener: Callable[[AgentEvent], None]) -> None:
        """Send a run or request to the agent, and pass the events that answer it to `listener`.

        The listener is never called before this returns, nor after a `TerminalEvent`.
        """
        self._open[order.id] = _OpenOrder(order, listener)
        self._enqueue(order)
        self._needed.set()

    def send(self, order: Steer | Reply | Abort) -> None:
        """Send an order to a run. After the run has ended, only an `Abort` is still passed on."""
        if order.run in self._open or isinstance(order, Abort):
            self._enqueue(order)

    def _enqueue(self, order: Order) -> None:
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
        answer_type: type[T],
        timeout_s: float = REQUEST_TIMEOUT_S,
        on_event: Callable[[AgentEvent], None] = lambda event: None,
    ) -> T:
        events: asyncio.Queue[AgentEvent] = asyncio.Queue()
        self.begin(order, events.put_nowait)
        try:
            async with self._clock.timeout(timeout_s):
                while not isinstance(event := await events.get(), TerminalEvent):
                    on_event(event)
        except TimeoutError:
            raise AgentError(f"{self.agent.title} did not answer. Please try again.") from None
        finally:
            if self._open.pop(order.id, None) and isinstance(order, Compact):
                self.send(Abort(order.id))
        if isinstance(event, Ended) and event.failure:
            raise AgentError(event.failure.detail)
        if not isinstance(event, answer_type):
            raise AgentError(f"{self.agent.title} stopped. Please try again.")
        return event

    # Supervision

    async def run(self, *, essential: bool) -> None:
        """Run the agent until cancelled, and restart it with back-off whenever it stops.

        An essential agent starts at once, and this raises `LastwordError` if it stops before it has
        ever been ready. Any other agent starts with its first order.
        """
        if essential:
            self._needed.set()
        failures, title = count(1), self.agent.title
        while await self._needed.wait():
            began = self._clock.monotonic()
            ending: Ended | Died = Died()
            try:
                await self._run_once()
                cause = f"The agent {title} stopped by itself."
            except IsolatedError as error:
                cause = f"The agent {title} {error}. The log has the traceback."
            except LastwordError as error:
                cause = str(error)
                kind = FailureKind.OTHER if self.up else FailureKind.CANNOT_START
                ending = Ended(Failure(kind, " ".join(cause.split())))
            except Exception:
                log.exception("A report of the agent %s could not be handled.", title)
                cause = f"The agent {title} gave a faulty report. The log has the traceback."
            if essential and not self.was_ready.is_set():
                raise LastwordError(cause)
            log.error("%s", cause)
            self.problem = cause
            self._end_open_orders(ending, essential=essential)
            if self._clock.monotonic() - began > STABLE_AFTER_S:
                failures = count(1)
            await self._clock.sleep(backoff(next(failures), first=0.05))

    async def _run_once(self) -> None:
        reports, self._last_report = Reports(), 0
        label = f"The agent {self.agent.title}"
        work = partial(self.agent.run, _iterate(self._orders), reports)
        try:
            # The two tasks are cancelled together, so reports made during shutdown are ignored.
            async with asyncio.TaskGroup() as group:
                reading = group.create_task(self._read(reports))
                running = group.create_task(
                    run_isolated(label, work, None, self._clock, expected=(LastwordError,))
                )
                running.add_done_callback(lambda _: reading.cancel())
        except ExceptionGroup as errors:
            self._drain(reports)
            raise errors.exceptions[0] from None
        self._drain(reports)

    async def _read(self, reports: Reports) -> None:
        while True:
            self._route(await reports.next())

    def _drain(self, reports: Reports) -> None:
        for report in reports.drain():
            self._route(report)

    def _route(self, report: Report) -> None:
        if report.number <= self._last_report:
            return  # a duplicate
        self._last_report = report.number
        open_order = self._open.get(report.order_id or "")
        try:
            event = validate(report.event, open_order.order if open_order else None)
        except InvalidEvent as error:
            self._reject(error, open_order)
            return
        if isinstance(event, Ready):
            self.up, self.problem = True, None
            self.was_ready.set()
        elif isinstance(event, Down):
            self.up, self.problem = False, event.cause
            self._on_down()
        elif isinstance(event, ConversationEvent):
            self._on_conversation_event(event)
        elif open_order:
            if isinstance(event, TerminalEvent):
                del self._open[open_order.order.id]
            open_order.listener(event)
        elif report.order_id is None:
            self._reject(InvalidEvent(f"{type(event).__name__} came without its order's id"), None)

    def _reject(self, error: InvalidEvent, open_order: _OpenOrder | None) -> None:
        """Fail the run or request that an invalid report belongs to. Other work continues."""
        log.error("The agent %s gave an invalid report: %s.", self.agent.title, error)
        if not open_order:
            return
        del self._open[open_order.order.id]
        if isinstance(open_order.order, Start | Compact):
            self.send(Abort(open_order.order.id))
        cause = f"{self.agent.title} gave an invalid report, and the log has the cause."
        open_order.listener(Ended(Failure(FailureKind.OTHER, cause)))

    def _end_open_orders(self, ending: Ended | Died, *, essential: bool) -> None:
        """End every run and request of an agent that has stopped, even those that it never read.

        Orders that are sent from now on go to the restarted agent.
        """
        self.up, self._orders = False, asyncio.Queue()
        if not essential:
            self._needed.clear()
        # Remove them one at a time, so that each listener sees `busy` while others remain.
        for order_id in [*self._open]:
            self._open.pop(order_id).listener(ending)
        self._on_down()


async def _iterate(orders: asyncio.Queue[Order]) -> AsyncIterator[Order]:
    while True:
        yield await orders.get()
