"""One connected worker. It is heard only about the runs and conversations that it was given."""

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
from ..messages import AgentInfo, BadFile, Done, Frame, Hello, Refused, RunGit, SendFile
from ..transport import Transport

Listener = Callable[[AgentEvent], None]
Answer = Done | BadFile | Refused


class WorkerUnavailable(Exception):
    """The message is fit for a chat."""


@dataclass
class Exchange:
    listener: Listener
    is_run: bool
    files: dict[str, Path] = field(default_factory=dict)  # those that the worker may fetch for it


class Connection:
    def __init__(self, hello: Hello, pipe: Transport, changed: Callable[[], None]) -> None:
        self.name = hello.name
        self.hello = hello
        self.pipe = pipe
        self.leaving = False
        self.exchanges: dict[str, Exchange] = {}
        self.turns: dict[str, int] = {}  # the last that it had of each conversation
        self._changed = changed
        self._conversations: dict[tuple[str, str], Listener] = {}  # by agent and address
        self._left_running: dict[tuple[str, str, str], Listener] = {}  # and by command
        self._calls: dict[str, asyncio.Future[Answer | None]] = {}

    @property
    def running(self) -> int:
        return sum(each.is_run for each in self.exchanges.values())

    def offer(self, agent: str | None) -> AgentInfo | None:
        """None stands for its default."""
        return next((each for each in self.hello.agents if agent in (None, each.name)), None)

    def begin(
        self, order: Start | Request, agent: str, listener: Listener, ticket: str = ""
    ) -> None:
        self.exchanges[order.id] = Exchange(listener, isinstance(order, Start))
        if conversation := getattr(order, "conversation", None):
            self._conversations[agent, conversation] = listener
        if isinstance(order, Start):
            self.turns[order.conversation] = order.turn
        self.pipe.send(order, ticket, agent)

    async def call(self, what: RunGit | SendFile, id: str | None = None) -> Answer:
        """Raises `WorkerUnavailable`."""
        pending = self._calls[id := id or new_id()] = asyncio.Future()
        self.pipe.send(what, id)
        try:
            answer = await pending
        finally:
            del self._calls[id]
        if not answer:
            raise WorkerUnavailable(f"The worker {self.name} went away. Please try again.")
        return answer

    def take(self, frame: Frame) -> None:
        body = frame.body
        if isinstance(body, Answer):
            if (pending := self._calls.get(frame.about)) and not pending.done():
                pending.set_result(body)
        elif isinstance(body, Down):
            self._lose_commands(frame.agent)
        elif isinstance(body, ConversationEvent):
            self._hear(frame.agent, body)
        elif isinstance(body, AgentEvent) and (exchange := self.exchanges.get(frame.about)):
            if isinstance(body, TerminalEvent):
                del self.exchanges[frame.about]
                self._changed()
            exchange.listener(body)

    def lost(self) -> None:
        """The worker ends all that it had running, as soon as it finds out."""
        while self.exchanges:
            self.exchanges.popitem()[1].listener(Died())
        for pending in self._calls.values():
            if not pending.done():
                pending.set_result(None)
        self._lose_commands(None)

    def _hear(self, agent: str, news: ConversationEvent) -> None:
        """A command's end goes where its start went, though the chat has another project by now."""
        if not (listener := self._conversations.get(key := (agent, news.conversation))):
            return
        match news:
            case BackgroundStarted(command=step):
                self._left_running[*key, step.id] = listener
            case BackgroundFinished(command=step):
                listener = self._left_running.pop((*key, step.id), listener)
            case BackgroundDismissed(command=id) | BackgroundLost(command=id):
                listener = self._left_running.pop((*key, id), listener)
        listener(news)

    def _lose_commands(self, only: str | None) -> None:
        for agent, conversation, command in list(self._left_running):
            if only in (None, agent):
                self._hear(agent, BackgroundLost(conversation, command))
