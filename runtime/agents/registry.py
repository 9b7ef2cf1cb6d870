"""Finds the agents that can work in a workspace: the bot's own, or those on its workers."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ..types.agent_base import Agent
from ..utils.tasks import Tasks
from ..workspace.ref import WorkspaceRef
from ..workspace.router import Workers
from .supervisor import AgentHandle


class AgentRegistry:
    """Holds a handle for each agent. Its key is the agent's name, or `name@project` on workers."""

    def __init__(
        self,
        local: Mapping[str, AgentHandle],
        default: str,
        workers: Workers | None,
        new_handle: Callable[[str, Agent], AgentHandle],
        tasks: Tasks,
    ) -> None:
        self.local = dict(local)
        self._default = default
        self._workers = workers
        self._new_handle = new_handle
        self._tasks = tasks
        self._by_key = dict(self.local)
        self._remote: dict[Agent, AgentHandle] = {}

    def __iter__(self) -> Iterator[AgentHandle]:
        return iter([*self._by_key.values()])

    def by_key(self, key: str) -> AgentHandle:
        """Return the agent with this key, or the default agent if there is none."""
        return self._by_key.get(key) or self.local[self._default]

    def for_workspace(self, workspace: Path) -> dict[str, AgentHandle]:
        """Return the agents that can work in a workspace, by name and with the default first."""
        if not (self._workers and (project := WorkspaceRef.parse(workspace).project)):
            return {self._default: self.local[self._default]} | self.local
        agents = self._workers.agents(project)
        for agent in agents:
            if agent not in self._remote:
                key = f"{agent.name}@{project}"
                handle = self._remote[agent] = self._by_key[key] = self._new_handle(key, agent)
                self._tasks.spawn(handle.run(essential=False))
        return {agent.name: self._remote[agent] for agent in agents}

    def pick(self, name: str | None, workspace: Path) -> AgentHandle:
        """Return the named agent if it can work in the workspace, or else the default one there."""
        handles = self.for_workspace(workspace)
        return handles.get(name or "") or next(iter(handles.values()))
