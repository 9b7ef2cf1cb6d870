"""Configures a Codex thread for the assistant profile, in which it has only the bot's tools.

Three things keep the model from the machine, one behind the other. Codex's own tools are
switched off where it allows that. The thread has no environment, so the `apply_patch` that a listed
model keeps has nowhere to act. Its permissions grant nothing, and no approval can widen them. A
code-mode model also keeps `exec`, whose JavaScript can only call the other tools.
"""

import asyncio
from pathlib import Path
from typing import Final

from ...utils.errors import LastwordError
from . import methods
from .launch import NEUTRAL_FOLDER
from .rpc import CodexRpc
from .schema import Json

# Codex does not store this with a thread, so every turn must repeat it.
NO_ENVIRONMENT: Final[Json] = {"environments": []}
# Codex reads this feature once, as it starts, and ignores a thread's value.
PROCESS_OVERRIDES = ("features.multi_env_copy_file=false",)

_PERMISSIONS = "lastword-assistant"
# These features are on by default, and each adds a tool.
_TOOL_FEATURES = """
    apps browser_use computer_use default_mode_request_user_input exec_permission_approvals
    image_generation multi_agent plugins shell_tool sleep_tool tool_suggest view_image
    """.split()  # noqa: SIM905
# Of the features that Codex's own config turns on, only these stay. The first two are Lastword's,
# and the others decide how Codex logs in and reaches its provider.
_KEPT_FEATURES = """
    code_mode hooks
    enable_request_compression respect_system_proxy secret_auth_storage system_proxy_fallback
    use_agent_identity
    """.split()  # noqa: SIM905
_CONFIG: Json = {
    "agents.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "tools.update_plan.enabled": False,
    "web_search": "disabled",
    "notify": [],
    "include_apps_instructions": False,
    "include_collaboration_mode_instructions": False,
    "include_environment_context": False,
    "skills.include_instructions": False,
    "project_doc_max_bytes": 0,
    "projects": {NEUTRAL_FOLDER: {"trust_level": "untrusted"}},
    "default_permissions": _PERMISSIONS,
    f"permissions.{_PERMISSIONS}": {"filesystem": {}, "network": {"enabled": False}},
}


def refuse_global_instructions(codex_home: Path) -> None:
    """Raise `LastwordError` if Codex's home has an AGENTS.md, which no setting leaves out."""
    for file in (codex_home / "AGENTS.override.md", codex_home / "AGENTS.md"):
        if file.is_file() and file.stat().st_size:
            raise LastwordError(
                f"Codex adds {file} to every request, so anyone who writes to the assistant could "
                "read it. Set CODEX_HOME to a folder of the bot's own and run `lastword login`, "
                "or move that file."
            )


async def thread_config(rpc: CodexRpc, own_hooks: Json) -> Json:
    """Return the overrides that switch off all that Codex and its own config give a thread.

    Servers, hooks and skills can be switched off only by name. Codex finds new ones while it runs,
    so they are listed afresh. `own_hooks` is the config that trusts Lastword's hooks.
    """
    where = {"cwds": [NEUTRAL_FOLDER]}
    settings, hook_list, skill_list = await asyncio.gather(
        rpc.call(methods.CONFIG_READ, {}),
        rpc.call(methods.HOOKS_LIST, where),
        rpc.call(methods.SKILLS_LIST, where | {"forceReload": True}),
    )
    config, hooks, skills = settings["config"], hook_list["data"], skill_list["data"]
    enabled = (name for name, value in (config.get("features") or {}).items() if value)
    features = {*_TOOL_FEATURES, *enabled}.difference(_KEPT_FEATURES)
    off = {"enabled": False}
    return _CONFIG | {
        **{f"features.{name}": False for name in sorted(features)},
        "mcp_servers": dict.fromkeys(config.get("mcp_servers") or {}, off),
        "hooks.state": {hook["key"]: off for entry in hooks for hook in entry["hooks"]} | own_hooks,
        # Otherwise `$name` in a person's message would give the model that skill's file.
        "skills.config": [
            {"path": skill["path"]} | off for entry in skills for skill in entry["skills"]
        ],
    }


def thread_options(instructions: str) -> Json:
    """Return the thread's options, in which the bot's instructions replace the coding prompt."""
    return {
        "baseInstructions": instructions,
        "developerInstructions": "",
        "approvalPolicy": "never",
        **NO_ENVIRONMENT,
    }
