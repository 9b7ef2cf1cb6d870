"""Builds and configures the agents of a bot or a worker, without starting them."""

from collections.abc import Mapping
from typing import Any

from ..config.settings import Settings
from ..registry import AGENTS, Extensions, agent_descriptors
from ..runtime.agents.descriptor import AgentContext, AgentDescriptor
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.types.agent_base import Agent
from ..runtime.utils.clock import Clock
from ..runtime.utils.errors import LastwordError
from ..runtime.utils.home import Home
from ..runtime.workspace.policy import Policy
from .sandbox import Sandbox


def build_agents(
    settings: Settings,
    extensions: Extensions,
    home: Home,
    sandbox: Sandbox,
    templates: PromptTemplates,
    clock: Clock,
) -> dict[str, Agent]:
    """Return by name the built-in agents that are named or available, then the custom ones."""
    named = {settings.agent.name, *settings.agents}
    built_in = {
        name: descriptor.build(agent_context(name, settings, home, sandbox), templates, clock)
        for name, descriptor in agent_descriptors().items()
        if name in named or descriptor.is_available(sandbox.env)
    }
    return built_in | extensions.agents


def configure_agents(agents: Mapping[str, Agent], settings: Settings) -> None:
    """Give each agent its `[agents.NAME]` section. Raises `LastwordError` for an unknown name."""
    known = dict.fromkeys([*agents, *AGENTS])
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
        if settings.agent.is_assistant and not agent.abilities.assistant:
            raise LastwordError(
                f"The agent {name} does not say that it keeps to the assistant profile. If its "
                "model gets no tools of its own, give it AgentAbilities(assistant=True)."
            )


def agent_context(name: str, settings: Settings, home: Home, sandbox: Sandbox) -> AgentContext:
    descriptors = agent_descriptors()

    def sections(descriptor: AgentDescriptor) -> dict[str, Any]:
        return {section: getattr(settings, section) for section in descriptor.sections}

    def current_policy() -> Policy:
        return sandbox.policy.with_read_only(
            path
            for other in descriptors.values()
            if other.name != name
            for path in other.trusted_paths(sections(other), sandbox.policy)
        )

    return AgentContext(
        options=settings.agent,
        sections=sections(descriptors[name]),
        home=home,
        env=sandbox.env,
        current_policy=current_policy,
    )
