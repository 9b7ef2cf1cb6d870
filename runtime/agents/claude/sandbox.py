"""Puts the sandbox policy in Claude Code's terms.

What it denies at its start stays denied, and what it is told later can be taken back. So it starts
with just the hidden files, and is told the rest before a command. A denial beats any allowance.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runtime.agents.claude.process import Json
from runtime.protocols.approval import Grant
from runtime.support.errors import LastwordError
from runtime.workspace import repositories
from runtime.workspace.access import Access
from runtime.workspace.policy import Policy

# In a workspace, these tell an agent what to run outside its sandbox.
_AGENTS_CONFIG = (".claude", ".mcp.json", ".codex", ".agents")
# Claude Code puts a device in the place of each that is missing, which `git add` fails on.
_PLACEHOLDERS = (
    *(".claude", ".mcp.json", ".gitconfig", ".gitmodules", ".ripgreprc", ".idea"),
    *(".vscode", ".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile"),
)
_KERNEL = tuple(map(Path, ("/proc", "/sys", "/dev")))  # a file tool would see the bot's processes


@dataclass(frozen=True)
class Widening:
    """What one command was allowed."""

    paths: frozenset[Path] = frozenset()
    grants: tuple[Grant, ...] = ()
    network: bool = False


def at_start(policy: Policy, withheld: Iterable[str]) -> Json:
    """Raises `LastwordError`."""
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
            "filesystem": {"denyRead": hidden},
            "credentials": {"envVars": [{"name": name, "mode": "deny"} for name in withheld]},
        },
    }


_FILE_RULES = (("Read", ""), ("Read", "/**"), ("Edit", ""), ("Edit", "/**"))


def for_command(
    start: Json, policy: Policy, workspace: Path, access: Access, widening: Widening
) -> Json:
    """It replaces the whole `sandbox` section. Raises `LastwordError`."""
    files = {
        "allowWrite": _literal({*access.writable, *widening.paths}),
        "denyWrite": _literal(denied(policy, workspace, access) - widening.paths),
    }
    hosts = ["*"] if policy.network or widening.network else []
    return {
        "sandbox": start["sandbox"]
        | {
            "filesystem": start["sandbox"]["filesystem"] | files,
            "network": {"allowedDomains": hosts},
        }
    }


def denied(policy: Policy, workspace: Path, access: Access) -> set[Path]:
    paths = {path for each in access.read_only for path in _all_but(each, access.writable)}
    paths.update(filter(os.path.exists, (workspace / name for name in _AGENTS_CONFIG)))
    if policy.mode == "read-only" and not any(map(workspace.is_relative_to, access.writable)):
        paths.add(workspace)  # Claude Code lets commands write in the folder that it runs in
    return paths


def may_read(policy: Policy, path: Path) -> bool:
    """For a file tool, which runs outside the sandbox. The path has no links."""
    in_kernel = path == Path("/") or any(map(path.is_relative_to, _KERNEL))
    return policy.mode == "off" or not (in_kernel or policy.hides(path))


def may_write(workspace: Path, access: Access, path: Path) -> bool:
    """Likewise, with no approval."""
    closed = {*access.read_only, *(workspace / name for name in _AGENTS_CONFIG)}
    rules = (each for each in (path, *path.parents) if each in closed or each in access.writable)
    return (nearest := next(rules, None)) is not None and nearest not in closed


def placeholders(workspace: Path) -> str:
    """As lines for git to ignore."""
    top = found.top if (found := repositories.around(workspace)) else workspace
    paths = (workspace.relative_to(top) / name for name in _PLACEHOLDERS)
    return "".join(f"/{path}\n" for path in paths)


def _all_but(folder: Path, writable: tuple[Path, ...]) -> Iterator[Path]:
    """The folder, or if something in it is writable, all that lies beside the way there."""
    if folder in writable:
        return
    if not any(each.is_relative_to(folder) for each in writable):
        yield folder
        return
    with suppress(OSError):
        for entry in folder.iterdir():
            yield from _all_but(entry, writable)


def _literal(paths: Iterable[Path]) -> list[str]:
    names = sorted(map(str, paths))
    for name in names:
        if re.search(r"[][*?]", name):  # it would pass over the rule, as a pattern
            raise LastwordError(
                f"The sandbox cannot hide or guard {name}, since its path has one of [ ] * ? in "
                "it. Rename it."
            )
    return names
