"""Recognizes the empty files and folders that Claude Code's sandbox puts into a workspace.

They stand in for protected names that are missing, so that no command can create those. They exist
while any command runs, and `.claude` stays afterwards. They are nobody's change.
"""

import os
import stat
from collections.abc import Collection

_FOLDERS = (".claude", ".idea", ".vscode")
NAMES = (
    *(*_FOLDERS, ".mcp.json", ".gitconfig", ".gitmodules", ".ripgreprc"),
    *(".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile"),
)


def among(names: Collection[str], descriptor: int, folder: str) -> list[str]:
    """Return the placeholders among the names in an open folder. Its path ends in a slash."""
    if f"/{folder}".endswith("/.claude/"):
        return [name for name in names if _is_hollow(name, descriptor, levels=1)]
    found = (name for name in NAMES if name in names)
    return [name for name in found if _is_hollow(name, descriptor, 2 if name in _FOLDERS else 0)]


def _is_hollow(name: str, parent: int, levels: int) -> bool:
    """Return whether this is an empty read-only file, or up to `levels` of folders with no more."""
    try:
        status = os.lstat(name, dir_fd=parent)
        if not stat.S_ISDIR(status.st_mode) or not levels:
            return stat.S_ISREG(status.st_mode) and not (status.st_size or status.st_mode & 0o222)
        folder = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            names = os.listdir(folder)  # noqa: PTH208 (a `Path` cannot name an open folder)
            return all(_is_hollow(inner, folder, levels - 1) for inner in names)
        finally:
            os.close(folder)
    except OSError:
        return False
