"""The interface through which the application configures, builds and checks a built-in agent.

Each agent's folder exports one `DESCRIPTOR` from its `descriptor.py`, and `lastword.registry` lists
the folders. Reading the settings imports every descriptor, so a descriptor imports the rest of its
agent only inside its methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from ..config import AgentOptions, Section
    from ..prompting.templates import PromptTemplates
    from ..types.agent_base import Agent
    from ..types.check_result import Finding
    from ..utils.clock import Clock
    from ..utils.home import Home
    from ..workspace.policy import Policy


@dataclass(frozen=True, kw_only=True)
class AgentContext:
    """The settings and surroundings from which a descriptor builds its agent."""

    options: AgentOptions
    sections: Mapping[str, Any]  # the parsed sections that the descriptor declares, by name
    home: Home
    env: Mapping[str, str]  # without the bot's own variables, such as its token
    current_policy: Callable[[], Policy]  # the policy changes when the bot gains a workspace


@dataclass(frozen=True, kw_only=True)
class ThreadFiles:
    """Tells a full backup where an agent keeps its threads. Names are relative to `folder`."""

    folder: Path
    find: Callable[[Path, Collection[str]], list[str]]  # takes the folder and the threads' ids
    is_valid_name: Callable[[str], bool]
    exists: Callable[[Path], bool]  # in any form, such as compressed


class AgentDescriptor(ABC):
    """Describes an agent that comes with Lastword. Only `name` and `build` have no default."""

    name: ClassVar[str]  # of the folder and the agent
    # Its top-level sections of the settings. `Agent.configure` gets `[agents.NAME]` in any case.
    sections: ClassVar[Mapping[str, type[Section]]] = {}

    @abstractmethod
    def build(self, context: AgentContext, templates: PromptTemplates, clock: Clock) -> Agent:
        """Return the agent, without starting it."""

    def is_available(self, env: Mapping[str, str]) -> bool:
        """Return whether a bot has this agent even if its settings do not name it."""
        return False

    # What the sandbox must guard. These apply even to a bot that does not have the agent.

    def mask_secrets(self, env: Mapping[str, str]) -> None:
        """Register the agent's keys as secrets, so that no chat, log or command gets them."""
        return

    def hidden_paths(self, env: Mapping[str, str]) -> Sequence[Path]:
        """Return the real paths that hold its login or threads, which no command may read."""
        return ()

    def home_folders(self, env: Mapping[str, str]) -> Mapping[str, Path]:
        """Return the folders that variables choose for it, by variable, with links unresolved."""
        return {}

    def trusted_paths(self, sections: Mapping[str, Any], policy: Policy) -> Sequence[Path]:
        """Return the paths whose code it runs unsandboxed, which other agents must not write."""
        return ()

    # The command line

    def variables(self, env: Mapping[str, str]) -> Sequence[str]:
        """Return the names of the variables that configure it, for `lastword service` to save."""
        return ()

    def set_up(self, context: AgentContext, method: str | None, *, replace_login: bool) -> None:
        """Run the agent's step of `lastword init`, which is also all of `lastword login`."""
        return

    async def diagnose(self, context: AgentContext) -> Sequence[Finding]:
        """Return what `lastword doctor` shows in addition to the result of `Agent.check`."""
        return ()

    def thread_files(self, env: Mapping[str, str]) -> ThreadFiles | None:
        """Return where its threads are, if `lastword backup --full` should include them."""
        return None
