"""Drives an agent in the engine's place, so that the agent contract can test it alone."""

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
    """One order that was sent to the agent, with the events that it has reported about it."""

    def __init__(self, order: Start | Request, handle: AgentHandle, chat: Chat) -> None:
        self.id = order.id
        self.events: list[AgentEvent] = []
        self._handle = handle
        self._chat = chat
        self._read = 0
        handle.begin(order, self._on_event)

    @property
    def seen(self) -> set[int]:
        return {id for event in self.all(Seen) for id in event.inputs}

    @property
    def thread(self) -> str:
        opened = self.all(Opened)
        assert opened, f"The run must report its thread as Opened. It reported {self.events}."
        return opened[-1].thread

    def all(self, kind: type[T]) -> list[T]:
        return [event for event in self.events if isinstance(event, kind)]

    async def next(self, kind: type[T]) -> T:
        """Wait for the next event of this type. Fail if the order ends without one."""
        __tracebackhide__ = True
        while True:
            await self._chat.until(lambda: self.events[self._read :], f"the event {kind.__name__}")
            event, self._read = self.events[self._read], self._read + 1
            if isinstance(event, kind):
                return event
            assert not isinstance(event, TerminalEvent), f"{event} came, and no {kind.__name__}."

    def reply(self, call: ToolCall, text: str, *, releases: bool = False) -> None:
        self._handle.send(Reply(self.id, call.id, True, text, releases=releases))

    async def release(self) -> None:
        """Answer the next tool call as a delivered final, and wait for the run to end."""
        __tracebackhide__ = True
        self.reply(await self.next(ToolCall), "Delivered. The turn is over.", releases=True)
        assert (ended := await self.next(Ended)).failure is None, f"It ended in {ended}."

    def _on_event(self, event: AgentEvent) -> None:
        self.events.append(event)
        if isinstance(event, TranscriptWanted):
            self._handle.send(Reply(self.id, event.id, True, TRANSCRIPT))


class AgentDriver:
    """Runs an agent during an `async with` block, and sends it orders."""

    def __init__(self, agent: Agent, chat: Chat) -> None:
        self.handle = AgentHandle(agent, chat.clock)
        self.setup = Setup(None, chat.workspace, INSTRUCTIONS, (TOOLS,))
        self._chat = chat
        self._turns = count(1)

    async def __aenter__(self) -> "AgentDriver":
        self._task = asyncio.create_task(self.handle.run(essential=True))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def begin(self, order: Start | Request) -> TrackedOrder:
        __tracebackhide__ = True
        await self._chat.until(lambda: self.handle.up or self._task.done(), "the event Ready")
        if self._task.done():
            self._task.result()
        return TrackedOrder(order, self.handle, self._chat)

    async def start(
        self, inputs: dict[int, str], *, conversation: str = "test:1", note: str = "", **setup: Any
    ) -> TrackedOrder:
        __tracebackhide__ = True
        given = tuple(Input(id, text) for id, text in inputs.items())
        changed = replace(self.setup, **setup)
        return await self.begin(
            Start(new_id(), conversation, next(self._turns), changed, given, note)
        )
