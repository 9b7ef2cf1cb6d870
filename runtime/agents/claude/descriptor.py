"""Tells the application how to find, build and set up Claude Code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ...utils import secrets
from ..descriptor import AgentContext, AgentDescriptor

if TYPE_CHECKING:
    from ...prompting.templates import PromptTemplates
    from ...types.agent_base import Agent
    from ...utils.clock import Clock

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_PROVIDERS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_SECRETS = (*_KEYS, "ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_CUSTOM_HEADERS")
_CLOUD_PREFIXES = ("AWS_", "AZURE_", "CLOUD_ML_", "GOOGLE_")
_AWS_SECRETS = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class ClaudeDescriptor(AgentDescriptor):
    name = "claude"

    def build(self, context: AgentContext, templates: PromptTemplates, clock: Clock) -> Agent:
        from ..thread_index import ThreadIndex
        from .agent import Claude
        from .environment import ClaudeEnvironment

        folder = context.home.path / self.name
        environment = ClaudeEnvironment(context.current_policy, folder, context.env)
        key = _key_variable(context.env)
        index = ThreadIndex(context.home.threads(self.name))
        return Claude(environment, key, index, templates, clock, context.options.stall_timeout_s)

    def is_available(self, env: Mapping[str, str]) -> bool:
        return bool(_key_variable(env) and find_spec("claude_agent_sdk"))

    def mask_secrets(self, env: Mapping[str, str]) -> None:
        for name in (*_SECRETS, *_AWS_SECRETS):
            secrets.hide(env.get(name, ""))

    def hidden_paths(self, env: Mapping[str, str]) -> Sequence[Path]:
        """Return the files of the user's own Claude Code. The bot's copy uses Lastword's home."""
        home = Path(env.get("HOME") or Path.home())
        paths = (Path(env.get("CLAUDE_CONFIG_DIR") or home / ".claude"), home / ".claude.json")
        return [path.resolve() for path in paths if path.exists()]

    def variables(self, env: Mapping[str, str]) -> Sequence[str]:
        if not self.is_available(env):
            return ()
        prefixes = ("ANTHROPIC_", "CLAUDE_CODE_USE_", "CLAUDE_CODE_MAX_", "API_TIMEOUT_MS")
        clouds = _CLOUD_PREFIXES if _key_variable(env) in _PROVIDERS else ()
        return [name for name in env if name.startswith((*prefixes, *clouds))]

    def set_up(self, context: AgentContext, method: str | None, *, replace_login: bool) -> None:
        from ...utils.console import say

        if not _key_variable(context.env):
            say(
                "Claude Code takes its key from the bot's environment. Set ANTHROPIC_API_KEY there."
            )


def _key_variable(env: Mapping[str, str]) -> str | None:
    """Return the name of the variable that gives Claude Code a provider or a key, if any does."""
    return next((name for name in (*_PROVIDERS, *_KEYS) if env.get(name)), None)


DESCRIPTOR = ClaudeDescriptor()
