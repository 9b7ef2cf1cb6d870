"""Asks git what a checkpoint needs to know about a repository. It only reads the repository."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..git import changes
from ..git.isolated import IsolatedGit
from ..git.types import GitError
from ..policy import Policy
from ..repositories import Repository, read_text_or_empty
from .objects import digest_of

_TIMEOUT_S = 30


class GitFacts:
    """If git fails on a repository, that repository ignores nothing and has no state."""

    def __init__(self, policy: Policy, scratch: Path) -> None:
        self._policy = policy
        self._scratch = scratch

    def ignored(self, repository: Repository, folder: Path) -> set[str]:
        """Return the absolute paths under `folder` that the repository ignores."""
        with suppress(GitError, OSError, ValueError), self._git(repository) as git:
            options = ("--ignored=matching", "-unormal", "--ignore-submodules=all")
            entries = changes.status(git, *options, "--", folder.relative_to(repository.top))
            return {str(repository.top / entry.path) for entry in entries if entry.ignored}
        return set()

    def state(self, repository: Repository) -> str:
        """Return a digest of what is staged, the current commit, and the names of the branches."""
        with suppress(GitError, OSError, ValueError), self._git(repository) as git:
            parts = (
                read_text_or_empty(repository.git_dir / "HEAD"),
                git.resolve_commit("HEAD"),
                git.run("for-each-ref", "--format=%(refname)", "refs/heads"),
                git.run("ls-files", "--stage"),
            )
            return digest_of("\0".join(parts).encode(errors="replace"))
        return ""

    @contextmanager
    def _git(self, repository: Repository) -> Iterator[IsolatedGit]:
        env = self._policy.outside_environment(self._policy.git_environment)
        self._scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            yield IsolatedGit(repository, Path(folder), self._policy, env, _TIMEOUT_S)


def stamp(repository: Repository) -> int:
    """Return a number that changes whenever the repository's state or its exclude file may have."""
    git_dir, common_dir = repository.git_dir, repository.common_dir
    times = []
    for path in (
        *(git_dir / name for name in ("index", "HEAD", "logs/HEAD")),
        *(common_dir / name for name in ("refs/heads", "reftable", "info/exclude")),
    ):
        with suppress(OSError):
            status = path.lstat()
            times += [status.st_ctime_ns, status.st_size, status.st_ino]
    return hash(tuple(times))
