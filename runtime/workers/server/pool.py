"""Tracks the connected workers, and decides which of them may serve each conversation."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ...types.agent import Start
from ...utils.clock import Clock
from ...utils.memos import Memos
from ...workspace.ref import WorkspaceRef
from ..messages import CODEC, AgentInfo, Hello
from ..transport import SILENCE_TIMEOUT_S
from .connection import WorkerConnection, WorkerUnavailable

_ASSIGNED = "workers:home:"  # the prefix of the memos that name each conversation's worker
RETURN_S = 7  # after its last sign of life, a worker keeps its conversations for this long


@dataclass(frozen=True, slots=True)
class Candidates:
    """The workers that may take a run just now."""

    workers: list[WorkerConnection]
    any_worker: bool = False  # all of the project's workers qualify, so the first free one takes it
    awaited: str | None = None  # if there are none: the worker that the run must wait for
    grace_s: float = 0  # if there are none: how much longer one is given to reconnect


class WorkerPool:
    def __init__(self, memos: Memos, clock: Clock) -> None:
        self.connections: dict[str, WorkerConnection] = {}
        self._memos = memos
        self._clock = clock
        self._started = clock.monotonic()
        self._last_seen: dict[str, float] = {}  # of disconnected workers, by name
        self._change = asyncio.Event()

    # Connections

    @property
    def next_change(self) -> asyncio.Event:
        """An event that is set when a worker connects, leaves, or finishes some work."""
        return self._change

    def changed(self) -> None:
        change, self._change = self._change, asyncio.Event()
        change.set()

    def add(self, connection: WorkerConnection) -> None:
        self.connections[connection.name] = connection
        for project in connection.hello.projects:
            self._memos.set(f"workers:last:{project}", CODEC.dump(connection.hello))
        self.changed()

    def remove(self, connection: WorkerConnection) -> None:
        del self.connections[connection.name]
        last_seen = self._clock.monotonic()
        if connection.draining:
            last_seen -= RETURN_S  # it left on purpose, so nothing waits for it
        elif connection.transport.timed_out:
            last_seen -= SILENCE_TIMEOUT_S
        self._last_seen[connection.name] = last_seen
        connection.disconnected()
        self.changed()

    def serving(self, project: str) -> list[WorkerConnection]:
        """Return the connected workers that have this project."""
        workers = (self.connections[name] for name in sorted(self.connections))
        return [worker for worker in workers if project in worker.hello.projects]

    def agent_infos(self, project: str) -> list[AgentInfo]:
        """Return the agents of a project's workers, with the default first.

        If no worker is connected, return the agents of the last one that connected.
        """
        hellos: list[Hello] = [worker.hello for worker in self.serving(project)]
        if not hellos and (last := self._memos.get(f"workers:last:{project}")):
            hellos = [CODEC.load(last)]
        by_name: dict[str, AgentInfo] = {}
        for info in (info for hello in hellos for info in hello.agents):
            by_name.setdefault(info.name, info)
        return [*by_name.values()]

    # Assigning work

    def assigned_worker(self, conversation: str, workspace: Path) -> str | None:
        """Return the name of the worker that has a conversation's thread and uncommitted work.

        That worker may be disconnected.
        """
        assignment = self._memos.get(_assignment_key(conversation, workspace)) or {}
        return WorkspaceRef.parse(workspace).worker or assignment.get("worker")

    def assigned_workers(self, chats: Collection[str]) -> set[str]:
        """Return the workers that have a conversation of these chats, in any project."""
        return {
            assignment["worker"]
            for key, assignment in self._memos.under(_ASSIGNED).items()
            if key.partition(":")[2].partition("/")[0] in chats
        }

    def assign(self, order: Start, worker: str, config_hash: str) -> tuple[str | None, bool]:
        """Record that a conversation now runs on this worker, with this agent configuration.

        Return the worker that it has moved from, if any, and whether the configuration changed.
        """
        key = _assignment_key(order.conversation, order.setup.workspace)
        current = {"worker": worker, "terms": config_hash}
        stored = self._memos.get(key)
        if stored != current:
            self._memos.set(key, current)
        previous = stored or current
        moved_from = previous["worker"] if previous["worker"] != worker else None
        return moved_from, previous["terms"] != config_hash

    def candidates_for(self, order: Start, agent: str | None) -> Candidates:
        """Return the workers that may take a run now.

        A conversation stays with its worker, and waits a short time for that worker to reconnect.
        After that it may move, unless it is in a worktree, which only one worker has.
        """
        ref = WorkspaceRef.parse(order.setup.workspace)
        serving = self.serving(ref.project or "")
        active = [worker for worker in serving if not worker.draining]
        # If no worker has the agent, any of them can report that error.
        able = [worker for worker in active if worker.info(agent)] or active
        name = self.assigned_worker(order.conversation, order.setup.workspace)
        assigned = next((worker for worker in serving if worker.name == name), None)
        if assigned and (assigned in able or assigned.turns.get(order.conversation) == order.turn):
            return Candidates([assigned])
        grace_s = 0.0
        if name and name not in self.connections:
            grace_s = self._grace_left(self._last_seen.get(name, self._started))
        if ref.worker:
            workers = [assigned] if assigned in active else []
            return Candidates(workers, awaited=name, grace_s=grace_s)
        if grace_s or not able:
            return Candidates([], grace_s=grace_s or self._grace_left(self._started))
        if able == active:
            return Candidates(able, any_worker=True)
        return Candidates([min(able, key=lambda worker: worker.running / worker.hello.runs)])

    def _grace_left(self, last_seen: float) -> float:
        return max(0, last_seen + RETURN_S - self._clock.monotonic())

    def reach(self, conversation: str | None, workspace: Path) -> WorkerConnection:
        """Return the worker for a request that cannot wait. Raises `WorkerUnavailable`."""
        ref = WorkspaceRef.parse(workspace)
        project = ref.project or ""
        name = self.assigned_worker(conversation, workspace) if conversation else ref.worker
        for worker in self.serving(project):
            if name in (None, worker.name):
                return worker
        raise WorkerUnavailable(
            f"The worker {name} is off." if name else f"No worker for {project} is on."
        )

    def should_notify(self, order: Start, notice: str) -> bool:
        """Record a notice, and return whether it is new for this turn, even across restarts."""
        told = self._memos.get(key := f"workers:told:{order.conversation}")
        self._memos.set(key, [order.turn, notice])
        return bool(told != [order.turn, notice])


def _assignment_key(conversation: str, workspace: Path) -> str:
    return f"{_ASSIGNED}{WorkspaceRef.parse(workspace).project}:{conversation}"
