"""Which workers are on, and which of them each conversation belongs with."""

import asyncio
from dataclasses import dataclass
from pathlib import Path

from ...types.agent import Start
from ...utils.clock import Clock
from ...utils.memos import Memos
from ...workspace.ref import WorkspaceRef
from ..messages import CODEC, AgentInfo, Hello
from ..transport import SILENT_S
from .connection import Connection, WorkerUnavailable

RETURN_S = 7  # after its last sign of life, a worker keeps its conversations for this long


@dataclass(frozen=True, slots=True)
class Choice:
    """Where a run can go just now."""

    workers: list[Connection]
    is_open: bool = False  # those are all of the project's, so the first that has room takes it
    awaited: str | None = None  # with no workers: the one that it must wait for
    soon_s: float = 0  # with no workers: one may be back within this time


class WorkerPool:
    def __init__(self, memos: Memos, clock: Clock) -> None:
        self.connections: dict[str, Connection] = {}
        self._memos = memos
        self._clock = clock
        self._started = clock.monotonic()
        self._last_heard: dict[str, float] = {}  # of those that went without a farewell
        self._change = asyncio.Event()

    # Coming and going

    @property
    def next_change(self) -> asyncio.Event:
        return self._change

    def changed(self) -> None:
        change, self._change = self._change, asyncio.Event()
        change.set()

    def add(self, connection: Connection) -> None:
        self.connections[connection.name] = connection
        for project in connection.hello.projects:
            self._memos.set(f"workers:last:{project}", CODEC.dump(connection.hello))
        self.changed()

    def remove(self, connection: Connection) -> None:
        del self.connections[connection.name]
        silent_s = RETURN_S if connection.leaving else SILENT_S * connection.pipe.fell_silent
        self._last_heard[connection.name] = self._clock.monotonic() - silent_s
        connection.lost()
        self.changed()

    def serving(self, project: str) -> list[Connection]:
        everyone = (self.connections[name] for name in sorted(self.connections))
        return [each for each in everyone if project in each.hello.projects]

    def offers(self, project: str) -> list[AgentInfo]:
        """The default first. With no worker on, those of the last that was."""
        hellos: list[Hello] = [each.hello for each in self.serving(project)]
        if not hellos and (last := self._memos.get(f"workers:last:{project}")):
            hellos = [CODEC.load(last)]
        by_name: dict[str, AgentInfo] = {}
        for offer in (offer for hello in hellos for offer in hello.agents):
            by_name.setdefault(offer.name, offer)
        return [*by_name.values()]

    # Who gets what

    def holder(self, conversation: str, workspace: Path) -> str | None:
        """The worker that has its thread and its uncommitted work. It may be off."""
        home = self._memos.get(_home(conversation, workspace)) or {}
        return WorkspaceRef.parse(workspace).worker or home.get("worker")

    def settle(self, order: Start, worker: str, terms: str) -> tuple[str | None, bool]:
        """Gives the worker that it has left, if any, and whether its `terms` there have changed."""
        key, home = _home(order.conversation, order.setup.workspace), {"worker": worker}
        before = self._memos.get(key) or home | {"terms": terms}
        if self._memos.get(key) != home | {"terms": terms}:
            self._memos.set(key, home | {"terms": terms})
        return before["worker"] if before["worker"] != worker else None, before["terms"] != terms

    def choose(self, order: Start, agent: str | None) -> Choice:
        workspace = order.setup.workspace
        serving = self.serving(WorkspaceRef.parse(workspace).project or "")
        staying = [each for each in serving if not each.leaving]
        # With none that has the agent, any will do to say so.
        able = [each for each in staying if each.offer(agent)] or staying
        name = self.holder(order.conversation, workspace)
        holder = next((each for each in serving if each.name == name), None)
        if holder and (holder in able or holder.turns.get(order.conversation) == order.turn):
            return Choice([holder])
        soon_s = 0.0
        if name and name not in self.connections:
            soon_s = max(
                0, self._last_heard.get(name, self._started) + RETURN_S - self._clock.monotonic()
            )
        if WorkspaceRef.parse(workspace).worker:
            return Choice([holder] if holder in staying else [], awaited=name, soon_s=soon_s)
        if soon_s or not able:
            return Choice(
                [], soon_s=soon_s or max(0, self._started + RETURN_S - self._clock.monotonic())
            )
        if able == staying:
            return Choice(able, is_open=True)
        return Choice([min(able, key=lambda each: each.running / each.hello.runs)])

    def reach(self, conversation: str | None, workspace: Path) -> Connection:
        """For what cannot wait, such as a command of the chat. Raises `WorkerUnavailable`."""
        ref = WorkspaceRef.parse(workspace)
        project = ref.project or ""
        name = self.holder(conversation, workspace) if conversation else ref.worker
        for each in self.serving(project):
            if name in (None, each.name):
                return each
        raise WorkerUnavailable(
            f"The worker {name} is off." if name else f"No worker for {project} is on."
        )

    def should_notify(self, order: Start, what: str) -> bool:
        """Whether the chat has yet to be told this in this turn, whatever restarts came between."""
        told = self._memos.get(key := f"workers:told:{order.conversation}")
        self._memos.set(key, [order.turn, what])
        return bool(told != [order.turn, what])


def _home(conversation: str, workspace: Path) -> str:
    return f"workers:home:{WorkspaceRef.parse(workspace).project}:{conversation}"
