"""Provides a fast in-process agent for tests, which does what the scripted model says."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace

from ..agents import (
    AgentAbilities,
    Approval,
    Ended,
    Failure,
    Grant,
    Input,
    Line,
    Opened,
    Order,
    Reports,
    Requested,
    Seen,
    SimpleAgent,
    Start,
    ToolCall,
    Verdict,
    WorkStep,
)
from .in_process_model import ScriptedThread
from .model import ScriptedModel


@dataclass
class _Thread:
    """A model thread, with the id and key of each input that it already holds."""

    thread: ScriptedThread
    inputs: set[tuple[int, str]] = field(default_factory=set)


class FakeAgent(SimpleAgent):
    """An agent with no subprocess and no sandbox.

    It reports a `shell` step and asks for its approval, but does not run the command. Its threads
    survive a restart of the bot, as a real agent's do on disk.
    """

    name = "fake"
    abilities = AgentAbilities(
        steer=True, guests=True, assistant=True, planning=True, hold_writes=True
    )

    def __init__(self, model: ScriptedModel) -> None:
        self._model = model
        self._histories: dict[str | None, _Thread] = {}
        self._crashed = asyncio.Event()

    @property
    def crashed(self) -> bool:
        return self._crashed.is_set()

    def crash(self) -> None:
        """Simulate a crash, which cuts off the agent's runs and makes the bot restart it."""
        self._crashed.set()

    def forget(self) -> None:
        """Delete all the agent's threads."""
        self._histories.clear()

    async def run(self, orders: AsyncIterator[Order], reports: Reports) -> None:
        self._crashed.clear()
        async with asyncio.TaskGroup() as group:
            group.create_task(super().run(orders, reports))
            await self._crashed.wait()
            raise RuntimeError("The test crashed the fake agent.")

    async def work(self, start: Start, line: Line) -> Ended | None:
        history = self._histories.get(start.setup.thread) or await self._new_history(line)
        thread = history.thread
        line.tell(Opened(thread.id, start.setup.model or "mock-model"))
        if start.note:
            thread.add_input(start.note)
        inputs: Sequence[Input] = start.inputs
        while True:
            _add_inputs(history, inputs, line)
            line.tell(Requested())
            called = released = False
            async for event in thread.respond(start.setup):
                if isinstance(event, Failure):
                    return Ended(event)
                if not isinstance(event, ToolCall):
                    line.tell(event)
                elif event.name == "exec_command" and not event.namespace:
                    called = True
                    thread.add_result(event, await _pretend_to_run(event, line))
                else:
                    reply = await line.call(event)
                    called, released = True, released or reply.releases
                    thread.add_result(event, reply.text)
            if released or not ((inputs := line.new_inputs()) or called):
                return None

    async def _new_history(self, line: Line) -> _Thread:
        history = _Thread(self._model.thread())
        if transcript := await line.transcript():
            history.thread.add_input(transcript)
        self._histories[history.thread.id] = history
        return history


def _add_inputs(history: _Thread, inputs: Sequence[Input], line: Line) -> None:
    for item in inputs:
        if (item.id, item.key) not in history.inputs:
            history.inputs.add((item.id, item.key))
            history.thread.add_input(item.text)
    if inputs:
        line.tell(Seen(tuple(item.id for item in inputs)))


async def _pretend_to_run(call: ToolCall, line: Line) -> str:
    await line.before_write()
    command = call.arguments["cmd"]
    if reason := call.arguments.get("justification"):
        details = (("Command", command), ("Reason", reason))
        approval = Approval("Run this command?", details, Grant(f"command:{command}", command))
        if await line.approve(approval) is Verdict.DENIED:
            return "The command was denied."
    step = WorkStep(call.id, "command", command)
    line.tell(step)
    line.tell(replace(step, ok=True, exit_code=0))
    return "The fake agent runs no command."
