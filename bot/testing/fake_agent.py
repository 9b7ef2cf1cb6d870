"""An agent with no process and no sandbox, which does what the scripted model says."""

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
class _History:
    thread: ScriptedThread
    inputs: set[tuple[int, str]] = field(default_factory=set)


class FakeAgent(SimpleAgent):
    """It reports a `shell` step, and asks for its approval, but runs no command.

    Its threads outlive a restart of the bot, as they would on a disk.
    """

    name = "fake"
    abilities = AgentAbilities(steer=True, guests=True)

    def __init__(self, model: ScriptedModel) -> None:
        self._model = model
        self._histories: dict[str | None, _History] = {}
        self._crashed = asyncio.Event()

    @property
    def crashed(self) -> bool:
        return self._crashed.is_set()

    def crash(self) -> None:
        """Its runs are cut off, and the bot starts it again."""
        self._crashed.set()

    def forget(self) -> None:
        """Its threads are gone."""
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
            _add(history, inputs, line)
            line.tell(Requested())
            called = released = False
            async for news in thread.respond(start.setup):
                if isinstance(news, Failure):
                    return Ended(news)
                if not isinstance(news, ToolCall):
                    line.tell(news)
                elif news.name == "exec_command" and not news.namespace:
                    called = True
                    thread.add_result(news, await _pretend_to_run(news, line))
                else:
                    reply = await line.call(news)
                    called, released = True, released or reply.releases
                    thread.add_result(news, reply.text)
            if released or not ((inputs := line.new_inputs()) or called):
                return None

    async def _new_history(self, line: Line) -> _History:
        history = _History(self._model.thread())
        if transcript := await line.transcript():
            history.thread.add_input(transcript)
        self._histories[history.thread.id] = history
        return history


def _add(history: _History, inputs: Sequence[Input], line: Line) -> None:
    for each in inputs:
        if (each.id, each.key) not in history.inputs:
            history.inputs.add((each.id, each.key))
            history.thread.add_input(each.text)
    if inputs:
        line.tell(Seen(tuple(each.id for each in inputs)))


async def _pretend_to_run(call: ToolCall, line: Line) -> str:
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
