"""Which agents can work in a workspace: the bot's own, or those of a project's workers."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..types.agent_base import Agent
from ..utils.tasks import Tasks
from ..workspace.ref import WorkspaceRef
from ..workspace.router import Workers
from .supervisor import AgentHandle


class AgentRegistry:
    """Each link has a key: its agent's name, and for a worker's agent its project too."""

    def __init__(
        self,
        own: Sequence[Agent],
        default: str,
        workers: Workers | None,
        new_link: Callable[[str, Agent], AgentHandle],
        tasks: Tasks,
    ) -> None:
        self.local = {each.name: new_link(each.name, each) for each in own}
        self._default = default
        self._workers = workers
        self._new_link = new_link
        self._tasks = tasks
        self._by_key = dict(self.local)
        self._far: dict[Agent, AgentHandle] = {}

    def __iter__(self) -> Iterator[AgentHandle]:
        return iter([*self._by_key.values()])

    def by_key(self, key: str) -> AgentHandle:
        return self._by_key.get(key) or self.local[self._default]

    def for_workspace(self, workspace: Path) -> dict[str, AgentHandle]:
        """By their agents' names, with the default first."""
        if not (self._workers and (project := WorkspaceRef.parse(workspace).project)):
            return {self._default: self.local[self._default]} | self.local
        agents = self._workers.agents(project)
        for agent in (each for each in agents if each not in self._far):
            key = f"{agent.name}@{project}"
            link = self._far[agent] = self._by_key[key] = self._new_link(key, agent)
            self._tasks.spawn(link.run(essential=False))
        return {each.name: self._far[each] for each in agents}

    def pick(self, name: str | None, workspace: Path) -> AgentHandle:
        """The default there, for a conversation that has none or whose own is not there."""
        links = self.for_workspace(workspace)
        return links.get(name or "") or next(iter(links.values()))
