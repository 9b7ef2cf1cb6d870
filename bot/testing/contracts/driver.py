"""Stands where the engine would: gives an agent orders, and waits for its news."""

import asyncio
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

from ...agents import (
    Agent,
    AgentEvent,
    Ended,
    Input,
    Opened,
    Reply,
    Seen,
    Setup,
    Start,
    Tool,
    ToolCall,
    Toolset,
    TranscriptWanted,
)
from ...runtime.agents.supervisor import AgentHandle, new_id
from ...runtime.types.agent import Request, TerminalEvent
from ..chat import Chat

T = TypeVar("T")

_SCHEMA = {
    "type": "object",
    "properties": {"text": {"type": "string"}, "final": {"type": "boolean"}},
}
TOOLS = Toolset("chat", "The chat.", (Tool("message", "Writes to the chat.", _SCHEMA),))
INSTRUCTIONS = "Speak only through the message tool."
TRANSCRIPT = "Earlier, Ann asked about a heron."


class TrackedOrder:
    """One order that has an id, and the news about it."""

    def __init__(self, order: Start | Request, link: AgentHandle, chat: Chat) -> None:
        self.id = order.id
        self.news: list[AgentEvent] = []
        self._link = link
        self._chat = chat
        self._read = 0
        link.begin(order, self._hear)

    @property
    def seen(self) -> set[int]:
        return {id for each in self.all(Seen) for id in each.inputs}

    @property
    def thread(self) -> str:
        opened = self.all(Opened)
        assert opened, f"The run must report its thread as Opened. It reported {self.news}."
        return opened[-1].thread

    def all(self, kind: type[T]) -> list[T]:
        return [each for each in self.news if isinstance(each, kind)]

    async def next(self, kind: type[T]) -> T:
        """The next news of that kind. Fails if the exchange ends with none."""
        __tracebackhide__ = True
        while True:
            await self._chat.until(lambda: self.news[self._read :], f"the news {kind.__name__}")
            news, self._read = self.news[self._read], self._read + 1
            if isinstance(news, kind):
                return news
            assert not isinstance(news, TerminalEvent), f"{news} came, and no {kind.__name__}."

    def reply(self, call: ToolCall, text: str, *, releases: bool = False) -> None:
        self._link.send(Reply(self.id, call.id, True, text, releases=releases))

    async def release(self) -> None:
        """Answers its next call as a delivered final, and waits for its end."""
        __tracebackhide__ = True
        self.reply(await self.next(ToolCall), "Delivered. The turn is over.", releases=True)
        assert (ended := await self.next(Ended)).failure is None, f"It ended in {ended}."

    def _hear(self, news: AgentEvent) -> None:
        self.news.append(news)
        if isinstance(news, TranscriptWanted):
            self._link.send(Reply(self.id, news.id, True, TRANSCRIPT))


class AgentDriver:
    def __init__(self, agent: Agent, chat: Chat) -> None:
        self.link = AgentHandle(agent, lambda news: None, lambda: None, chat.clock)
        self.setup = Setup(None, chat.workspace, INSTRUCTIONS, (TOOLS,))
        self._chat = chat
        self._turns = count(1)

    async def __aenter__(self) -> "AgentDriver":
        self._life = asyncio.create_task(self.link.run(essential=True))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._life.cancel()
        await asyncio.gather(self._life, return_exceptions=True)

    async def begin(self, order: Start | Request) -> TrackedOrder:
        __tracebackhide__ = True
        await self._chat.until(lambda: self.link.up or self._life.done(), "the news Ready")
        if self._life.done():
            self._life.result()
        return TrackedOrder(order, self.link, self._chat)

    async def start(
        self, inputs: dict[int, str], *, conversation: str = "test:1", note: str = "", **setup: Any
    ) -> TrackedOrder:
        __tracebackhide__ = True
        given = tuple(Input(id, text) for id, text in inputs.items())
        changed = replace(self.setup, **setup)
        return await self.begin(
            Start(new_id(), conversation, next(self._turns), changed, given, note)
        )
