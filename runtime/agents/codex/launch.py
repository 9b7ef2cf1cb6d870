"""Builds the command line that starts `codex app-server`, and a `git` shim for its `PATH`.

Every setting that Lastword needs is passed as an override, so Codex's config stays as it is.
"""

import hashlib
import os
import shlex
import shutil
import tempfile
from pathlib import Path

from codex_cli_bin import bundled_codex_path

from ...message_tool import NAMESPACE
from ...utils import limits
from .schema import Json

_OVERRIDES = (
    # A release is an interrupt, which must not tell the model that a person stopped it.
    "agents.interrupt_message=false",
    # Without this, a code-mode model has the message tool only inside `exec`.
    f'features.code_mode.direct_only_tool_namespaces=["{NAMESPACE}"]',
    "allow_login_shell=false",  # A login shell would replace the bot's PATH with the system's.
    "features.hooks=true",
    "features.goals=false",  # A goal starts turns that nobody asked for.
    "features.instant_interrupt=false",  # Steering would drop the response that is being written.
    "features.unbounded_connection_retries=false",  # An outage must end in a notice.
    "features.exec_permission_approvals=true",  # One approval can cover the network and a path.
    "features.default_mode_request_user_input=true",
    "features.shell_snapshot=false",  # A snapshot copies the environment, and slows a first turn.
    "features.skill_mcp_dependency_install=false",  # A repository's skill could name any program.
    "features.skill_search=false",  # It ranks the skills at each turn, only for Codex's metrics.
    # Codex builds this text twice a turn, which is slow. Its environment context has the same
    # paths, and our prompt says how to ask for more.
    "include_permissions_instructions=false",
    "thread_unload_delay_secs=1",
    # Codex cuts the middle out of a longer result. Its token is 4 bytes, so any character fits.
    f"tool_output_token_limit={limits.TOOL_RESULT_CHARS}",
)
NO_CONNECTORS: Json = {"features.apps": False, "features.plugins": False}
NO_SUB_AGENTS: Json = {"features.multi_agent": False, "agents.enabled": False}

NEUTRAL_FOLDER = "/"  # A thread that opens here loads no project's config.

CLIENT = "lastword"  # Codex stores this name with each thread that the bot opens.
HELLO: Json = {
    "clientInfo": {"name": CLIENT, "title": "Lastword", "version": "1"},
    "capabilities": {
        "experimentalApi": True,
        "optOutNotificationMethods": [
            "account/rateLimits/updated",
            "item/fileChange/outputDelta",
            "mcpServer/startupStatus/updated",
            "thread/readState/changed",
            "thread/settings/updated",
            "thread/started",
            "thread/status/changed",
            "turn/diff/updated",
            "warning",
        ],
    },
}

# Codex runs `git status` in the workspace at each turn, only to label its requests. That runs the
# repository's filters, and those of any repository that a command has put inside it.
_NO_STATUS = 'case "$*" in "-c safe.bareRepository=explicit "*" status "*) exit 1;; esac\n'


def command(*more: str) -> list[str]:
    """Return the command line for Codex, with `more` as further config overrides."""
    flags = (word for override in (*_OVERRIDES, *more) for word in ("-c", override))
    return [str(bundled_codex_path()), "app-server", *flags]


def write_git_shim(codex_home: Path, safe_path: str) -> list[str]:
    """Write a `git` script that blocks Codex's `git status`, and return its `PATH` entries.

    The script lies beside Codex's helpers, where commands cannot write. Without git, there is none.
    """
    if not (real := shutil.which("git", path=safe_path)):
        return []
    script = os.fsencode(f'#!/bin/sh\n{_NO_STATUS}exec {shlex.quote(real)} "$@"\n')
    folder = codex_home / "tmp" / f"lastword-{hashlib.sha256(script).hexdigest()[:12]}"
    if not (folder / "git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(script)
            os.fchmod(file.fileno(), 0o755)
        Path(file.name).replace(folder / "git")
    return [str(folder)]
