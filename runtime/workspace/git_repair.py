"""Undoes the changes to a `.git` folder that would make the user's own git run a command's code.

The sandbox keeps a repository's hooks and config read-only. It cannot protect the files below,
because git itself must create or replace them in order to commit.
"""

import logging
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from .repositories import Repository, read_text_or_empty

log = logging.getLogger(__name__)

_VALID_HEAD = re.compile(r"ref:[ \t]*refs/|[0-9a-f]{40}")
_DEFAULT_HEAD = "ref: refs/heads/main\n"
_EXEC_LINE = re.compile(r"^[ \t\r]*(?:exec|x)[ \t].*$", re.MULTILINE)
_REBASE_STEPS = "rebase-merge/git-rebase-todo"


@dataclass(frozen=True, slots=True)
class RepositorySnapshot:
    """A repository's HEAD and rebase commands as they were before a turn's commands ran."""

    repository: Repository
    head: str
    exec_lines: frozenset[str]

    @classmethod
    def take(cls, repository: Repository) -> "RepositorySnapshot":
        head = read_text_or_empty(repository.git_dir / "HEAD")
        steps = read_text_or_empty(repository.git_dir / _REBASE_STEPS)
        valid_head = head if _VALID_HEAD.match(head) else _DEFAULT_HEAD
        return cls(repository, valid_head, frozenset(_EXEC_LINE.findall(steps)))

    def repair(self) -> None:
        """Undo any change since the snapshot that would make git run a command's code."""
        self.repository.remove_commondir_file()
        for step in (self._keep_recognizable, self._disarm_rebase):
            with suppress(OSError):  # The repository may have been deleted.
                step()

    def _keep_recognizable(self) -> None:
        """Restore the files by which git recognizes `.git` as a repository.

        If `.git` is damaged, git may take the checkout itself for a repository and obey a `config`
        file in it.
        """
        for folder in (self.repository.common_dir / name for name in ("objects", "refs")):
            if not folder.is_dir():
                folder.unlink(missing_ok=True)
                folder.mkdir()
            elif not os.access(folder, os.X_OK):
                folder.chmod(0o755)
        if not _VALID_HEAD.match(read_text_or_empty(head := self.repository.git_dir / "HEAD")):
            log.warning("%s was missing or damaged, so it has been restored.", head)
            _replace(head, self.head)

    def _disarm_rebase(self) -> None:
        """Make an unfinished rebase pause where it would have run a newly added command."""

        def disarm(line: re.Match[str]) -> str:
            if line[0] in self.exec_lines:
                return line[0]
            return f"# Lastword disabled this step: {line[0]}\nbreak"

        steps = read_text_or_empty(path := self.repository.git_dir / _REBASE_STEPS)
        if (disarmed := _EXEC_LINE.sub(disarm, steps)) != steps:
            log.warning("An `exec` step in %s has been replaced with a pause.", path)
            _replace(path, disarmed)


def _replace(path: Path, text: str) -> None:
    """Write a new file, so that no link which a command left in its place is followed."""
    if path.parent.is_symlink():
        path.parent.unlink()
        return
    if path.is_dir() and not path.is_symlink():
        path.rename(path.with_name(f"{path.name}.damaged-{os.urandom(4).hex()}"))
    path.unlink(missing_ok=True)
    with path.open("xb") as file:
        file.write(os.fsencode(text))
