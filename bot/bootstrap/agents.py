"""The agents that a bot or a worker has. Building them starts nothing."""

from collections.abc import Iterator, Mapping

from ..config.settings import Settings
from ..registry import Extensions
from ..runtime.agents.codex.agent import Codex
from ..runtime.agents.codex.release_hook import ReleaseHook
from ..runtime.agents.codex.sandbox import CodexSandbox
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.types.agent_base import Agent
from ..runtime.utils.clock import Clock
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from . import claude_code


class Lineup:
    """Codex, then Claude Code if it is there, then the bot's own."""

    def __init__(
        self,
        settings: Settings,
        extensions: Extensions,
        home: Home,
        sandbox: CodexSandbox,
        env: Mapping[str, str],
        templates: PromptTemplates,
        clock: Clock,
    ) -> None:
        hook, stall_s = ReleaseHook(home.released), settings.agent.stall_timeout_s
        self.codex = Codex(sandbox, hook, settings.relay, templates, clock, stall_s)
        claude = claude_code.build(settings, home, sandbox, env, templates, clock)
        self.beside_codex = [*claude, *extensions.agents.values()]
        self._settings = settings

    def __iter__(self) -> Iterator[Agent]:
        return iter([self.codex, *self.beside_codex])

    def configure(self) -> None:
        """Gives each agent its section of the settings. Raises `LastwordError`."""
        settings, agents = self._settings, {each.name: each for each in self.beside_codex}
        known = dict.fromkeys([Codex.name, *agents, claude_code.NAME])
        if (name := settings.agent.name) not in known:
            raise LastwordError(
                f"agent.name: there is no agent {name}. Choose {' or '.join(known)}, "
                "or run a bot that adds it, with --app."
            )
        for name in settings.agents.keys() - agents.keys():
            raise LastwordError(
                f"agents.{name}: this bot adds no such agent. Remove that section, or give --app."
            )
        for name, agent in agents.items():
            agent.configure(settings.agents.get(name, {}))
