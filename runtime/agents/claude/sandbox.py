"""Translates the sandbox policy into Claude Code's settings.

A path that is denied at the start stays denied, while later settings can be replaced. So a process
starts with only the hidden files denied, and gets the other rules before each command. A denial
overrides any allowance.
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
from ...workspace.placeholders import NAMES as PLACEHOLDER_NAMES
from ...workspace.policy import Policy
from ...workspace.read_rules import paths_except
from ...workspace.safe_paths import is_real
from ..process import Json

# In a workspace, these files tell an agent what to run outside its sandbox.
_AGENTS_CONFIG = (".claude", ".mcp.json", ".codex", ".agents")
_PATTERN = re.compile(r"[][*?]")
_ROOT = Path("/")
# Through these, a file tool would see the bot's processes.
_KERNEL = tuple(map(Path, ("/proc", "/sys", "/dev")))


@dataclass(frozen=True)
class ExtraAccess:
    """The access beyond the policy that a person has allowed for one command."""

    paths: frozenset[Path] = frozenset()  # The paths to write.
    read: frozenset[Path] = frozenset()
    grants: tuple[Grant, ...] = ()
    network: bool = False


def at_start(policy: Policy, withheld: Iterable[str], always_readable: Iterable[Path]) -> Json:
    """Return the settings with which a process starts. Raises `LastwordError`."""
    if policy.mode == "off" or policy.assistant:
        return {}
    hidden = _literal(policy.hidden)
    rules = [f"{tool}(/{path}{under})" for path in hidden for tool, under in _FILE_RULES]
    return {
        "permissions": {"deny": rules},
        "sandbox": {
            "enabled": True,
            "failIfUnavailable": True,
            "allowUnsandboxedCommands": False,
            "autoAllowBashIfSandboxed": False,  # Every command then needs our hook's consent.
            "filesystem": {"denyRead": hidden, "allowRead": _literal(always_readable)},
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in withheld]},
        },
    }


_FILE_RULES = (("Read", ""), ("Read", "/**"), ("Edit", ""), ("Edit", "/**"))


def for_command(
    start: Json, policy: Policy, workspace: Path, access: EffectivePolicy, extra: ExtraAccess
) -> Json:
    """Return the settings for one command, which replace the whole `sandbox` section.

    Raises `LastwordError`.
    """
    opened = {*extra.read, *extra.paths}
    unreadable = {
        path for path in access.reading.unreadable if opened.isdisjoint((path, *path.parents))
    }
    unreadable = {_without_pattern(path, workspace) for path in unreadable}
    if _ROOT not in opened:
        unreadable.add(_ROOT)
    readable = {*filter(is_real, access.reading.readable), *opened} - {_ROOT}
    files = {
        "denyRead": _literal({*unreadable, *policy.hidden}),
        "allowRead": start["sandbox"]["filesystem"]["allowRead"] + _literal(readable),
        "allowWrite": _literal({*access.writable, *extra.paths}),
        "denyWrite": _literal(denied(policy, workspace, access) - extra.paths),
    }
    section = start["sandbox"] | {"filesystem": files}
    has_network = policy.network or extra.network
    if not is_isolated(policy):
        return {"sandbox": section | {"network": {"allowedDomains": ["*"] if has_network else []}}}
    # Claude Code skips our wrapper if it has to block Unix sockets, so the wrapper blocks them.
    section["network"] = {"allowedDomains": [], "allowAllUnixSockets": True}
    if has_network:
        withheld = [*section["credentials"]["envVars"], {"name": OWN_NETWORK, "mode": "deny"}]
        section["credentials"] = {"envVars": withheld}
    return {"sandbox": section}


def denied(policy: Policy, workspace: Path, access: EffectivePolicy) -> set[Path]:
    """Return the paths that commands must not write, although they are in writable folders."""
    paths = set(paths_except(access.read_only, access.writable))
    paths.update(filter(os.path.exists, (workspace / name for name in _AGENTS_CONFIG)))
    if policy.mode == "read-only" and not any(map(workspace.is_relative_to, access.writable)):
        paths.add(workspace)  # Claude Code would let commands write in its own folder.
    return paths


def is_out_of_reach(policy: Policy, path: Path) -> bool:
    """Return whether file tools, which have no sandbox, may not use a path even if approved."""
    in_kernel = path == _ROOT or any(map(path.is_relative_to, _KERNEL))
    return in_kernel or policy.hides(path)


def may_write(workspace: Path, access: EffectivePolicy, path: Path) -> bool:
    """Return whether a file tool may write at this real path with no approval."""
    decides_what_runs = [workspace / name for name in _AGENTS_CONFIG]
    decides_what_runs += (repository.common_dir / "commondir" for repository in access.repositories)
    return access.can_write(path) and not any(map(path.is_relative_to, decides_what_runs))


def placeholders(workspace: Path) -> str:
    """Return gitignore lines for the placeholder files that would make `git add` fail."""
    top = found.top if (found := repositories.find_enclosing(workspace)) else workspace
    paths = (workspace.relative_to(top) / name for name in PLACEHOLDER_NAMES)
    return "".join(f"/{path}\n" for path in paths)


def _without_pattern(path: Path, workspace: Path) -> Path:
    """Return the path, or the folder above it if its name looks like a pattern, as `[id]` does."""
    while _PATTERN.search(str(path)) and workspace in path.parent.parents:
        path = path.parent
    return path


def _literal(paths: Iterable[Path]) -> list[str]:
    """Return the paths as strings, refusing any that Claude Code would read as a pattern."""
    names = sorted(map(str, paths))
    for name in names:
        if _PATTERN.search(name):  # Claude Code would silently skip the rule.
            raise LastwordError(
                f"The sandbox cannot hide or guard {name}, since its path has one of [ ] * ? in "
                "it. Rename it."
            )
    return names
