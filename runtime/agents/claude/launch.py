"""Builds the command line, environment and project instructions of a Claude Code process."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ...prompting.templates import PromptTemplates
from ...utils import secrets
from ...utils.errors import MissingExtra
from ...utils.secrets import scrub
from ...workspace import read_rules, repositories
from ...workspace.isolation.network import is_isolated
from ...workspace.isolation.scripts import with_shims
from ...workspace.policy import Policy
from ...workspace.safe_paths import open_without_links, real_path
from ..process import Json

THREADS = "lastword"  # All threads share this folder, so that one can move to another workspace.

# No wake-ups, plan mode, tool search or web access. Grep and Glob would walk through folders
# outside the sandbox, so the model searches with commands.
_TOOLS = "Bash,Read,Edit,Write,TaskStop,AskUserQuestion"
_FIXED = {
    "CLAUDE_CODE_PROJECT_DIR_NAME": THREADS,
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS": "1",  # Its `git status` would run git filters.
    # The fallback may repeat a call that has already run.
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
    "MCP_TOOL_TIMEOUT": "2000000000",  # A final waits for as long as the chat is unreachable.
}
_FOR_ASSISTANT = {
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO": "1",  # It names the system, the folder and the model.
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",  # The machine's managed CLAUDE.md would still load.
    "CLAUDE_CODE_DISABLE_CURRENT_DATE": "1",  # The input has the time, in the bot's time zone.
    "ENABLE_TOOL_SEARCH": "false",  # It adds a tool as a placeholder.
}
# Claude Code's default of ten retries takes minutes, even for a wrong key.
_DEFAULTS = {"CLAUDE_CODE_MAX_RETRIES": "4"}
# Claude Code gets these even if commands must not: its provider's settings, and the user's proxy.
_FOR_CLAUDE = re.compile(r"ANTHROPIC_|AWS_|AZURE_|CLAUDE_CODE_|(?i:(https?|all)_proxy$)")
# These would make it the child of the user's own Claude Code, or undo a part of the sandbox.
_NOT_INHERITED = re.compile(
    r"CLAUDE(?!_CODE_)|CLAUDE_CODE_(ENTRYPOINT|SSE_PORT|SESSION|REMOTE|OAUTH|SHELL|SUBPROCESS"
    r"|SANDBOX|HOST_|PLUGIN|SIMPLE|CHILD|MESSAGING|EXECPATH)"
)

# Only the first that a folder has is read.
_INSTRUCTION_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
_MAX_INSTRUCTION_BYTES = 64 << 10


def binary() -> Path:
    """Return the path of the pinned Claude Code. No other installation is ever used."""
    if not (package := find_spec("claude_agent_sdk")) or not package.origin:
        raise MissingExtra("Claude Code", "claude")
    return Path(package.origin).parent / "_bundled" / "claude"


def built_in_tools(policy: Policy) -> str:
    """Return the names of those of Claude Code's own tools that the model gets."""
    if policy.assistant:
        return ""
    return f"{_TOOLS},Agent" if policy.guest_of is None else _TOOLS


def command(
    settings: Json, tools: str, servers: Iterable[str], model: str, effort: str | None
) -> list[str]:
    """Return the command line for a process with these settings, tools and MCP servers."""
    mcp = {"mcpServers": {name: {"type": "sdk", "name": name} for name in servers}}
    return [
        str(binary()),
        *("--print", "--verbose", "--input-format=stream-json", "--output-format=stream-json"),
        "--include-partial-messages",  # Only these give the usage of a single request.
        "--setting-sources=",  # Load no hook, server or setting of a repository or of the user.
        "--strict-mcp-config",
        "--system-prompt-snapshot=off",  # Otherwise a resumed thread keeps its old instructions.
        "--permission-mode=default",
        "--permission-prompt-tool=stdio",
        f"--tools={tools}",
        f"--mcp-config={json.dumps(mcp)}",
        f"--settings={json.dumps(settings)}",
        f"--model={model}",
        *([f"--effort={effort}"] if effort else []),
    ]


def withheld(policy: Policy, env: Mapping[str, str]) -> set[str]:
    """Return the names of the environment variables that no command may see."""
    secret_names = {name for name, value in env.items() if secrets.holds_credential(name, value)}
    return secret_names.difference(policy.pass_env).union(policy.withheld)


def environment(
    policy: Policy,
    env: Mapping[str, str],
    outside_env: Mapping[str, str],
    config: Path,
    scratch: Path,
) -> dict[str, str]:
    """Return a process's environment, with no secrets except those that its provider needs."""
    secret = withheld(policy, env)
    kept = {
        name: value
        for name, value in outside_env.items()
        if (_FOR_CLAUDE.match(name) or name not in secret) and not _NOT_INHERITED.match(name)
    }
    kept.pop("PWD")
    folders = {
        "CLAUDE_CONFIG_DIR": config,
        "CLAUDE_CODE_TMPDIR": scratch,
        "TMPDIR": scratch,
        "CLAUDE_ENV_FILE": preamble_file(config, scratch),
    }
    fixed = _FIXED | (_FOR_ASSISTANT if policy.assistant else {})
    return _DEFAULTS | kept | fixed | {name: str(path) for name, path in folders.items()}


def block_image_copies(scratch: Path) -> None:
    """Keep a process that runs in `/` from saving images, since it would tell the model where.

    No setting turns that off. So a file takes the place of the folder in which it would save them.
    """
    (folder := scratch / f"claude-{os.getuid()}").mkdir(mode=0o700)
    (folder / "-").touch()


def preamble_file(config: Path, scratch: Path) -> Path:
    """Return the path of a process's shell preamble.

    It is among the hidden files, because a command with a wider sandbox runs it too.
    """
    return config / "preambles" / scratch.name


def preamble(
    policy: Policy, env: Mapping[str, str], outside_env: Mapping[str, str], ignored: Path | None
) -> str:
    """Return the script that the shell runs before each command.

    The script restores the search paths that were removed for Claude Code, and unsets secrets.
    """
    secret = withheld(policy, env)
    cut = {name: value for name, value in env.items() if outside_env.get(name) != value}
    values = {name: value for name, value in cut.items() if name not in (*secret, "PWD")}
    if is_isolated(policy):
        values["PATH"] = with_shims(env.get("PATH", os.defpath))
    lines = [f"export {k}={shlex.quote(v)}" for k, v in (values | policy.variables).items()]
    # The sandbox has dropped the user's proxy already. By now these variables name ours.
    lines += [f"unset {name}" for name in sorted(secret) if _can_unset(name)]
    if ignored:
        setting = shlex.quote(f"'core.excludesFile={ignored}'")
        before = '"${GIT_CONFIG_PARAMETERS:+$GIT_CONFIG_PARAMETERS }"'
        lines.append(f"export GIT_CONFIG_PARAMETERS={before}{setting}")
    return "\n".join(lines) + "\n"


def _can_unset(name: str) -> bool:
    return name.isidentifier() and not name.upper().endswith("_PROXY")


def project_instructions(policy: Policy, workspace: Path, templates: PromptTemplates) -> list[str]:
    """Return the CLAUDE.md or AGENTS.md of each folder from the repository's top downwards.

    Claude Code itself would load these only together with the project's hooks and settings. A file
    counts only if commands may read it, since a command can make it a link to any other. Raises
    `LastwordError`.
    """
    repository = repositories.find_enclosing(workspace)
    top = repository.top if repository else workspace
    folders = [folder for folder in (workspace, *workspace.parents) if folder.is_relative_to(top)]
    if not any(os.path.exists(folder / name) for folder in folders for name in _INSTRUCTION_FILES):  # noqa: PTH110
        return []
    allowed = read_rules.resolve(policy, workspace, [repository] if repository else [], ())
    texts = []
    for folder in reversed(folders):
        for path in (folder / name for name in _INSTRUCTION_FILES):
            real = real_path(path)
            is_open = policy.mode == "off" or (allowed.allows(real) and not policy.hides(real))
            if is_open and (text := _read_instructions(real)):
                texts.append(f"{templates('claude.project', path=path)}\n\n{text}")
                break
    return texts


def _read_instructions(path: Path) -> str:
    with suppress(OSError, ValueError), open_without_links(path) as file:
        return scrub(file.read(_MAX_INSTRUCTION_BYTES).decode(errors="replace")).strip()
    return ""
