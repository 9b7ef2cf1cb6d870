"""Whether a bot has Claude Code as an agent. If not, none of its code is imported."""

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from ..config.settings import Settings, is_own_variable
from ..runtime.agents.codex.sandbox import CodexSandbox
from ..runtime.prompting.templates import PromptTemplates
from ..runtime.types.agent_base import Agent
from ..runtime.utils import secrets
from ..runtime.utils.clock import Clock
from ..runtime.utils.home import Home
from ..runtime.workspace.policy import Policy

NAME = "claude"

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_SECRETS = (*_KEYS, "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_CUSTOM_HEADERS")
_AWS_SECRETS = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


def key_variable(env: Mapping[str, str]) -> str | None:
    return next((name for name in (*_PROVIDERS, *_KEYS) if env.get(name)), None)


def hide_keys(env: Mapping[str, str]) -> None:
    for name in (*_SECRETS, *_AWS_SECRETS):
        secrets.hide(env.get(name, ""))


def users_own(env: Mapping[str, str]) -> list[Path]:
    """Where the user's own Claude Code keeps its login and threads. The bot's does not use them."""
    home = Path(env.get("HOME") or Path.home())
    paths = (Path(env.get("CLAUDE_CONFIG_DIR") or home / ".claude"), home / ".claude.json")
    return [each.resolve() for each in paths if each.exists()]


def build(
    settings: Settings,
    home: Home,
    codex: CodexSandbox,
    env: Mapping[str, str],
    templates: PromptTemplates,
    clock: Clock,
) -> list[Agent]:
    """It is there if the settings name it, or if it is installed and has a key."""
    key = key_variable(env)
    named = settings.agent.name == NAME or NAME in settings.agents
    if not (named or (key and find_spec("claude_agent_sdk"))):
        return []
    from ..runtime.agents.claude.agent import Claude
    from ..runtime.agents.claude.environment import ClaudeEnvironment

    def policy() -> Policy:
        trusted = codex.policy.workspaces if settings.codex.trust_projects else ()
        return codex.policy.with_read_only(each / ".codex" for each in trusted)

    env = {name: value for name, value in env.items() if not is_own_variable(name)}
    site = ClaudeEnvironment(policy, home.path / NAME, env)
    return [Claude(site, key, templates, clock, settings.agent.stall_timeout_s)]
