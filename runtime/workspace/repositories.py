"""Finds the git repositories in a workspace, and the files that can make git run a program."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..types.approval import Grant
from .safe_paths import lineage, real_path

_NOT_SEARCHED = {".git", "node_modules", ".venv", ".cache", ".lastword"}
_SETTING = r'(?im)^[ \t]*{}[ \t]*=[ \t]*"?([^"\0\r\n]+)'
_TEXT_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Repository:
    """One checkout of a git repository, found without running git."""

    top: Path  # The top folder of the working tree.
    git_dir: Path  # Holds the index and HEAD.
    common_dir: Path  # Holds objects, config and hooks. It differs only in a worktree.

    @property
    def folders(self) -> tuple[Path, ...]:
        """The git directories that a commit writes to."""
        return tuple(dict.fromkeys((self.common_dir, self.git_dir)))

    @property
    def grant_label(self) -> str:
        """The description of this repository's git grant on an approval card."""
        return (
            f"write {self.common_dir}, but not its hooks or config: commit, and also delete or "
            "rewrite branches, tags, stashes and history"
        )

    @property
    def grant(self) -> Grant:
        """The grant that lets commands write in this repository's git directories."""
        return Grant(f"git:{self.common_dir}", self.grant_label)

    def is_granted_by(self, key: str) -> bool:
        """Return whether a key is that of this repository's grant, ignoring any unique suffix."""
        return key.partition("\0")[0] == self.grant.key

    def protected_paths(self) -> list[Path]:
        """Return the existing paths that must stay read-only while `folders` are writable."""
        with suppress(OSError):  # A sandbox cannot protect a path that does not exist.
            (self.common_dir / "hooks").mkdir(exist_ok=True)
            # /branch may add a worktree at any time.
            (self.common_dir / "worktrees").mkdir(exist_ok=True)
            if "worktreeconfig" in read_text_or_empty(self.common_dir / "config").lower():
                (self.git_dir / "config.worktree").touch(exist_ok=False)
        paths = [self.common_dir / name for name in ("hooks", "config", "modules", "worktrees")]
        paths += [git_dir / "config.worktree" for git_dir in self.folders]
        if self.git_dir != self.common_dir:
            paths += [self.git_dir / "commondir", self.git_dir / "gitdir"]
        return [path for path in paths if os.path.lexists(path)]

    def can_be_guarded(self) -> bool:
        """Return False if a protected path is a link, which a command could replace."""
        return not any(map(os.path.islink, self.protected_paths()))

    def last_used(self) -> float:
        """Return the time at which git last wrote the index or HEAD."""
        try:
            return self.git_dir.stat().st_mtime
        except OSError:
            return 0

    def config_in_checkout(self) -> list[Path]:
        """Return the real paths of the hooks and config files that are in the working tree."""
        config = self.common_dir / "config"
        folders = [self.top / name for name in config_values(config, "hooksPath")]
        # Husky keeps the user's hooks one level up.
        folders += [folder.parent for folder in folders if folder.name == "_"]
        for folder in filter(self._is_in_checkout, folders):
            with suppress(OSError):
                folder.mkdir(parents=True)
        paths = [*folders, *(self.common_dir / name for name in config_values(config, "path"))]
        with suppress(OSError):
            hooks = self.common_dir / "hooks"
            paths += [hooks, *filter(Path.is_symlink, hooks.iterdir())]
        real = (real_path(path) for path in paths if self._is_in_checkout(path))
        return [*filter(os.path.exists, real)]

    def is_genuine(self) -> bool:
        """Return whether the git directory really belongs to this checkout.

        A command can write a `.git` file that names any repository, but cannot make that
        repository name the checkout in return.
        """
        named = [Path(read_text_or_empty(self.git_dir / "gitdir").strip()).parent]
        named += map(Path, config_values(self.git_dir / "config", "worktree"))
        real = (real_path(self.git_dir / path) for path in named)
        is_repository = (
            "repositoryformatversion" in read_text_or_empty(self.common_dir / "config").lower()
        )
        return is_repository and (self.git_dir.is_relative_to(self.top) or self.top in real)

    def _is_in_checkout(self, path: Path) -> bool:
        above = real_path(path).parents
        return self.top in above and self.common_dir not in above

    def remove_commondir_file(self) -> None:
        """Delete a `commondir` file that a command may have planted in the main git directory.

        Git takes hooks and config from where that file points. Only a worktree should have one.
        """
        if self.common_dir.parent.name != "worktrees":
            with suppress(OSError):
                (self.common_dir / "commondir").unlink()


def find_at(top: Path) -> Repository | None:
    """Return the repository whose working tree starts at `top`, if there is one."""
    git_dir = top / ".git"
    if not os.path.lexists(git_dir):
        return None
    if pointer := read_text_or_empty(git_dir):
        git_dir = top / pointer.removeprefix("gitdir:").strip()
    try:
        git_dir = git_dir.resolve(strict=True)
        common_dir = git_dir.parent.parent if git_dir.parent.name == "worktrees" else git_dir
    except (OSError, ValueError, RuntimeError):
        return None
    # The config identifies a repository, because a command with the git grant could temporarily
    # remove everything else.
    known = "repositoryformatversion" in read_text_or_empty(common_dir / "config").lower()
    return (
        Repository(top, git_dir, common_dir) if known or os.path.lexists(git_dir / "HEAD") else None
    )


def find_enclosing(folder: Path) -> Repository | None:
    """Return the nearest repository that contains this folder, if there is one."""
    return next(filter(None, map(find_at, lineage(folder))), None)


def find_nested(workspace: Path, max_depth: int) -> Iterator[Repository]:
    """Yield the repositories up to `max_depth` levels below a workspace, and their submodules."""
    seen = set()
    folders = [(workspace, 0)]
    for folder, depth in folders:
        if folder in seen:
            continue
        seen.add(folder)
        if os.path.lexists(folder / ".git") and (found := find_at(folder)):
            if folder != workspace:
                yield found
            folders += ((submodule, depth + 1) for submodule in _submodules(folder))
        if depth < max_depth:
            with suppress(OSError), os.scandir(folder) as entries:
                names = (entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
                folders += ((folder / name, depth + 1) for name in set(names) - _NOT_SEARCHED)


def _submodules(top: Path) -> Iterator[Path]:
    for name in config_values(top / ".gitmodules", "path"):
        if (path := real_path(top / name)).is_relative_to(top):
            yield path


def config_values(file: Path, name: str) -> list[str]:
    """Return the values of a key in any section of a file in git's config format."""
    return [value.strip() for value in re.findall(_SETTING.format(name), read_text_or_empty(file))]


def read_text_or_empty(file: Path) -> str:
    """Return a small file's text, or an empty string if it is not a readable regular file.

    This never blocks, even if a command has left a pipe in the file's place.
    """
    with suppress(OSError):
        if file.is_file():
            with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:  # noqa: PTH123
                return os.fsdecode(stream.read(_TEXT_BYTES) or b"")
    return ""
