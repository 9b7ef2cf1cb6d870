"""A project's instructions. Claude Code would read them only along with its hooks and settings."""

import os
from contextlib import suppress
from pathlib import Path

from runtime.prompting.wording import Wording
from runtime.support.secrets import scrub
from runtime.workspace import repositories
from runtime.workspace.folders import regular_file
from runtime.workspace.policy import Policy

_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")  # a folder's first one counts
_MOST_BYTES = 64 << 10


def instructions(policy: Policy, workspace: Path, wording: Wording) -> list[str]:
    """Of each folder from the top of the repository down to the workspace."""
    top = found.top if (found := repositories.around(workspace)) else workspace
    folders = [each for each in (workspace, *workspace.parents) if each.is_relative_to(top)]
    texts = []
    for folder in reversed(folders):
        for path in (folder / name for name in _NAMES):
            if text := _read(policy, Path(os.path.realpath(path))):
                texts.append(f"{wording('claude.project', path=path)}\n\n{text}")
                break
    return texts


def _read(policy: Policy, path: Path) -> str:
    with suppress(OSError, ValueError), regular_file(Path("/"), path.relative_to("/")) as file:
        if policy.can_read(path):  # A command may have made it a link to a closed file.
            return scrub(file.read(_MOST_BYTES).decode(errors="replace")).strip()
    return ""
