"""Tells the application how to build, guard, set up and check Codex."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from ..descriptor import AgentContext, AgentDescriptor, ThreadFiles
from .config import CodexOptions, RelayOptions, configured_home

if TYPE_CHECKING:
    from ...config import Section
    from ...prompting.templates import PromptTemplates
    from ...types.agent_base import Agent
    from ...types.check_result import Finding
    from ...utils.clock import Clock
    from ...workspace.policy import Policy
    from .sandbox import CodexSandbox


class CodexDescriptor(AgentDescriptor):
    name = "codex"
    sections: ClassVar[Mapping[str, type[Section]]] = {"codex": CodexOptions, "relay": RelayOptions}

    def build(self, context: AgentContext, templates: PromptTemplates, clock: Clock) -> Agent:
        from ..thread_index import ThreadIndex
        from .agent import Codex
        from .release_hook import ReleaseHook

        hook, relay = ReleaseHook(context.home.released), context.sections["relay"]
        stall_timeout_s = context.options.stall_timeout_s
        index = ThreadIndex(context.home.threads(self.name))
        return Codex(_sandbox(context), hook, relay, index, templates, clock, stall_timeout_s)

    def is_available(self, env: Mapping[str, str]) -> bool:
        return True

    def mask_secrets(self, env: Mapping[str, str]) -> None:
        from . import auth

        auth.mask_secrets(_codex_config(env), env, configured_home(env).resolve())

    def hidden_paths(self, env: Mapping[str, str]) -> Sequence[Path]:
        return [configured_home(env).resolve()]

    def home_folders(self, env: Mapping[str, str]) -> Mapping[str, Path]:
        return {"CODEX_HOME": configured_home(env)}

    def trusted_paths(self, sections: Mapping[str, Any], policy: Policy) -> Sequence[Path]:
        trusted = policy.workspaces if sections["codex"].trust_projects else ()
        return [workspace / ".codex" for workspace in trusted]

    def variables(self, env: Mapping[str, str]) -> Sequence[str]:
        from . import auth

        addresses = ["OPENAI_BASE_URL", "CODEX_REFRESH_TOKEN_URL_OVERRIDE"]
        return ["CODEX_HOME", *addresses, *auth.key_variables(_codex_config(env))]

    def set_up(self, context: AgentContext, method: str | None, *, replace_login: bool) -> None:
        from .setup import log_in

        log_in(_sandbox(context), context.home, method, replace_login=replace_login)

    async def diagnose(self, context: AgentContext) -> Sequence[Finding]:
        """Check Codex only if it is the default agent, since otherwise it may never be used."""
        from .diagnostics import examine

        if context.options.name != self.name:
            return ()
        return [finding async for finding in examine(_sandbox(context))]

    def thread_files(self, env: Mapping[str, str]) -> ThreadFiles:
        from . import history

        return ThreadFiles(
            folder=configured_home(env),
            find=history.find_thread_files,
            is_valid_name=history.is_thread_file,
            exists=history.has_thread_file,
        )


def _codex_config(env: Mapping[str, str]) -> dict[str, Any]:
    with suppress(OSError, ValueError):  # Codex itself reports a broken config.
        return tomllib.loads((configured_home(env) / "config.toml").read_text("utf-8"))
    return {}


def _sandbox(context: AgentContext) -> CodexSandbox:
    from .sandbox import CodexSandbox

    return CodexSandbox(context.current_policy, context.sections["codex"], context.env)


DESCRIPTOR = CodexDescriptor()
