"""Tracks the orders and calls that the bot has sent to one connected worker."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ...agents.supervisor import new_id
from ...types.agent import (
    AgentEvent,
    BackgroundDismissed,
    BackgroundFinished,
    BackgroundLost,
    BackgroundStarted,
    ConversationEvent,
    Died,
    Down,
    Request,
    Start,
    TerminalEvent,
)
from ..messages import (
    AgentInfo,
    BadFile,
    Call,
    CallResult,
    Frame,
    Hello,
    Rejected,
)
from ..transport import Transport

Listener = Callable[[AgentEvent], None]
Answer = CallResult | BadFile | Rejected


class WorkerUnavailable(Exception):
    """The worker that is needed is not connected. The message may be shown in a chat."""


@dataclass
class OpenOrder:
    """A run or request that the worker has not finished yet."""

    listener: Listener
    is_run: bool
    files: dict[str, Path] = field(default_factory=dict)  # the attachments that may be downloaded


class WorkerConnection:
    """A connected worker. Events about work that it was not given are ignored."""

    def __init__(
        self, hello: Hello, transport: Transport, on_order_finished: Callable[[], None]
    ) -> None:
        self.name = hello.name
        self.hello = hello
        self.transport = transport
        self.draining = False
        self.open_orders: dict[str, OpenOrder] = {}
        self.turns: dict[str, int] = {}  # each conversation's latest turn on this worker
        self._on_order_finished = on_order_finished
        self._conversations: dict[tuple[str, str], Listener] = {}  # by agent and address
        self._background: dict[tuple[str, str, str], Listener] = {}  # by those and the command's id
        self._calls: dict[str, asyncio.Future[Answer | None]] = {}

    @property
    def running(self) -> int:
        return sum(order.is_run for order in self.open_orders.values())

    def info(self, agent: str | None) -> AgentInfo | None:
        """Return the worker's agent of that name, or its default agent for None."""
        return next((info for info in self.hello.agents if agent in (None, info.name)), None)

    def begin(
        self, order: Start | Request, agent: str, listener: Listener, ticket: str = ""
    ) -> None:
        self.open_orders[order.id] = OpenOrder(listener, isinstance(order, Start))
        if conversation := getattr(order, "conversation", None):
            self._conversations[agent, conversation] = listener
        if isinstance(order, Start):
            self.turns[order.conversation] = order.turn
        self.transport.send(order, ticket, agent)

    async def call(self, request: Call, id: str | None = None) -> Answer:
        """Send a request to the worker, and return its answer. Raises `WorkerUnavailable`."""
        pending = self._calls[id := id or new_id()] = asyncio.Future()
        self.transport.send(request, id)
        try:
            answer = await pending
        finally:
            del self._calls[id]
        if not answer:
            raise WorkerUnavailable(f"The worker {self.name} went away. Please try again.")
        return answer

    def handle_frame(self, frame: Frame) -> None:
        body = frame.body
        if isinstance(body, Answer):
            if (pending := self._calls.get(frame.ref)) and not pending.done():
                pending.set_result(body)
        elif isinstance(body, Down):
            self._lose_commands(frame.agent)
        elif isinstance(body, ConversationEvent):
            self._on_conversation_event(frame.agent, body)
        elif isinstance(body, AgentEvent) and (open_order := self.open_orders.get(frame.ref)):
            if isinstance(body, TerminalEvent):
                del self.open_orders[frame.ref]
                self._on_order_finished()
            open_order.listener(body)

    def disconnected(self) -> None:
        """Fail all of the worker's work. The worker stops that work too, as soon as it notices."""
        while self.open_orders:
            self.open_orders.popitem()[1].listener(Died())
        for pending in self._calls.values():
            if not pending.done():
                pending.set_result(None)
        self._lose_commands(None)

    def _on_conversation_event(self, agent: str, event: ConversationEvent) -> None:
        """Pass an event to its conversation's listener.

        The end of a background command goes to the listener that got its start, even if the chat
        has switched to another project since.
        """
        if not (listener := self._conversations.get(key := (agent, event.conversation))):
            return
        match event:
            case BackgroundStarted(command=step):
                self._background[*key, step.id] = listener
            case BackgroundFinished(command=step):
                listener = self._background.pop((*key, step.id), listener)
            case BackgroundDismissed(command=id) | BackgroundLost(command=id):
                listener = self._background.pop((*key, id), listener)
        listener(event)

    def _lose_commands(self, only_agent: str | None) -> None:
        for agent, conversation, command in list(self._background):
            if only_agent in (None, agent):
                self._on_conversation_event(agent, BackgroundLost(conversation, command))
