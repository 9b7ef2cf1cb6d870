"""A project's instructions. Claude Code would read them only along with its hooks and settings."""

import os
from contextlib import suppress
from pathlib import Path

from ...prompting.templates import PromptTemplates
from ...utils.secrets import scrub
from ...workspace import reading, repositories
from ...workspace.policy import Policy
from ...workspace.safe_paths import open_regular_file

_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")  # a folder's first one counts
_MAX_INSTRUCTION_BYTES = 64 << 10


def instructions(policy: Policy, workspace: Path, templates: PromptTemplates) -> list[str]:
    """Return those of each folder from the top of the repository down to the workspace.

    A file counts only if commands may read it, since a command can make it a link to any other.
    Raises `LastwordError`.
    """
    repository = repositories.around(workspace)
    top = repository.top if repository else workspace
    folders = [folder for folder in (workspace, *workspace.parents) if folder.is_relative_to(top)]
    if not any(os.path.exists(folder / name) for folder in folders for name in _NAMES):  # noqa: PTH110
        return []
    allowed = reading.work_out(policy, workspace, [repository] if repository else [], ())
    texts = []
    for folder in reversed(folders):
        for path in (folder / name for name in _NAMES):
            real = Path(os.path.realpath(path))
            is_open = policy.mode == "off" or (allowed.allows(real) and not policy.hides(real))
            if is_open and (text := _read(real)):
                texts.append(f"{templates('claude.project', path=path)}\n\n{text}")
                break
    return texts


def _read(path: Path) -> str:
    with suppress(OSError, ValueError), open_regular_file(Path("/"), path.relative_to("/")) as file:
        return scrub(file.read(_MAX_INSTRUCTION_BYTES).decode(errors="replace")).strip()
    return ""
