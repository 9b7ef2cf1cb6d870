"""Puts the sandbox policy in Claude Code's terms.

What it denies at its start stays denied, and what it is told later can be taken back. So it starts
with just the hidden files, and is told the rest before a command. A denial beats any allowance.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ...types.approval import Grant
from ...utils.errors import LastwordError
from ...workspace import repositories
from ...workspace.effective_policy import EffectivePolicy
from ...workspace.isolation.network import is_isolated
from ...workspace.isolation.wrapper import OWN_NETWORK
from ...workspace.policy import Policy
from ...workspace.read_rules import paths_except
from ...workspace.safe_paths import is_real
from ..process import Json

# In a workspace, these tell an agent what to run outside its sandbox.
_AGENTS_CONFIG = (".claude", ".mcp.json", ".codex", ".agents")
# Claude Code puts a device in the place of each that is missing, which `git add` fails on.
_PLACEHOLDERS = (
    *(".claude", ".mcp.json", ".gitconfig", ".gitmodules", ".ripgreprc", ".idea"),
    *(".vscode", ".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile"),
)
_PATTERN = re.compile(r"[][*?]")
_ROOT = Path("/")
_KERNEL = tuple(map(Path, ("/proc", "/sys", "/dev")))  # a file tool would see the bot's processes


@dataclass(frozen=True)
class ExtraAccess:
    """What one command was allowed."""

    paths: frozenset[Path] = frozenset()  # to write
    read: frozenset[Path] = frozenset()
    grants: tuple[Grant, ...] = ()
    network: bool = False


def at_start(policy: Policy, withheld: Iterable[str], always_readable: Iterable[Path]) -> Json:
    """Every command may read `own_files`. Raises `LastwordError`."""
    if policy.mode == "off":
        return {}
    hidden = _literal(policy.hidden)
    rules = [f"{tool}(/{path}{under})" for path in hidden for tool, under in _FILE_RULES]
    return {
        "permissions": {"deny": rules},
        "sandbox": {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "autoAllowBashIfSandboxed": False,  # so a command needs our hook's consent
            "filesystem": {"denyRead": hidden, "allowRead": _literal(always_readable)},
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in withheld]},
        },
    }


_FILE_RULES = (("Read", ""), ("Read", "/**"), ("Edit", ""), ("Edit", "/**"))


def for_command(
    start: Json, policy: Policy, workspace: Path, access: EffectivePolicy, extra: ExtraAccess
) -> Json:
    """It replaces the whole `sandbox` section. Raises `LastwordError`."""
    opened = {*extra.read, *extra.paths}
    closed = {path for path in access.reading.closed if opened.isdisjoint((path, *path.parents))}
    closed = {_without_pattern(path, workspace) for path in closed}
    if _ROOT not in opened:
        closed.add(_ROOT)
    readable = {*filter(is_real, access.reading.readable), *opened} - {_ROOT}
    files = {
        "denyRead": _literal({*closed, *policy.hidden}),
        "allowRead": start["sandbox"]["filesystem"]["allowRead"] + _literal(readable),
        "allowWrite": _literal({*access.writable, *extra.paths}),
        "denyWrite": _literal(denied(policy, workspace, access) - extra.paths),
    }
    section = start["sandbox"] | {"filesystem": files}
    has_network = policy.network or extra.network
    if not is_isolated(policy):
        return {"sandbox": section | {"network": {"allowedDomains": ["*"] if has_network else []}}}
    # Claude Code passes over our wrapper if it has to block Unix sockets, so the wrapper does that.
    section["network"] = {"allowedDomains": [], "allowAllUnixSockets": True}
    if has_network:
        withheld = [*section["credentials"]["envVars"], {"name": OWN_NETWORK, "mode": "deny"}]
        section["credentials"] = {"envVars": withheld}
    return {"sandbox": section}


def denied(policy: Policy, workspace: Path, access: EffectivePolicy) -> set[Path]:
    paths = {path for folder in access.read_only for path in paths_except(folder, access.writable)}
    paths.update(filter(os.path.exists, (workspace / name for name in _AGENTS_CONFIG)))
    if policy.mode == "read-only" and not any(map(workspace.is_relative_to, access.writable)):
        paths.add(workspace)  # Claude Code lets commands write in the folder that it runs in
    return paths


def is_out_of_reach(policy: Policy, path: Path) -> bool:
    """Return whether no approval lets a file tool use this path. It runs outside the sandbox."""
    in_kernel = path == _ROOT or any(map(path.is_relative_to, _KERNEL))
    return in_kernel or policy.hides(path)


def may_write(workspace: Path, access: EffectivePolicy, path: Path) -> bool:
    """Return whether a file tool may write at this real path with no approval."""
    decides_what_runs = [workspace / name for name in _AGENTS_CONFIG]
    decides_what_runs += (repository.common_dir / "commondir" for repository in access.repositories)
    return access.can_write(path) and not any(map(path.is_relative_to, decides_what_runs))


def placeholders(workspace: Path) -> str:
    """As lines for git to ignore."""
    top = found.top if (found := repositories.find_enclosing(workspace)) else workspace
    paths = (workspace.relative_to(top) / name for name in _PLACEHOLDERS)
    return "".join(f"/{path}\n" for path in paths)


def _without_pattern(path: Path, workspace: Path) -> Path:
    """Return the path, or the folder above it if its name looks like a pattern, as `[id]` does."""
    while _PATTERN.search(str(path)) and workspace in path.parent.parents:
        path = path.parent
    return path


def _literal(paths: Iterable[Path]) -> list[str]:
    names = sorted(map(str, paths))
    for name in names:
        if _PATTERN.search(name):  # it would pass over the rule, as a pattern
            raise LastwordError(
                f"The sandbox cannot hide or guard {name}, since its path has one of [ ] * ? in "
                "it. Rename it."
            )
    return names
