"""Defines the results and errors of the `Git` class, as plain data."""

from dataclasses import dataclass
from pathlib import Path


class GitError(Exception):
    """A git operation failed. The message is plain text that can be shown in a chat."""


class InterruptedGitError(GitError):
    """A worker disconnected before it answered, so the operation may or may not have happened."""


@dataclass(frozen=True, slots=True)
class Checkout:
    """The top folder and current branch of a working tree."""

    top: Path
    branch: str | None  # None if HEAD is detached


@dataclass(frozen=True, slots=True)
class Worktree:
    """A git worktree that Lastword made for /branch."""

    name: str  # Its branch, or its folder's name if HEAD is detached.
    top: Path
    workspace: Path  # The top, or the same subfolder as in the main checkout.
    missing: bool = False  # Its folder was deleted by hand.


@dataclass(frozen=True, slots=True)
class MissingContent:
    """What a worktree lacks because Lastword's git runs none of the repository's programs."""

    submodules: tuple[str, ...] = ()  # The paths of the empty submodules.
    lfs_files: int = 0  # How many Git LFS files are only pointers.
    filters: tuple[str, ...] = ()  # The other filters that would have converted files.


@dataclass(frozen=True, slots=True)
class PreparedWorktree:
    """The result of `Git.prepare_worktree`: a branch's worktree that is ready to work in."""

    worktree: Worktree
    made_from: str | None = None  # The branch's start point, if the branch is new.
    lacking: MissingContent = MissingContent()


@dataclass(frozen=True, slots=True)
class FetchRequired:
    """No worktree was made, because a person must first agree to a fetch from this host."""

    host: str


@dataclass(frozen=True, slots=True)
class ChangedFile:
    """The size and kind of the uncommitted change to one file."""

    path: str  # Relative to the top of the checkout.
    added: int = 0
    removed: int = 0
    notes: tuple[str, ...] = ()  # For example "new" or "binary".


@dataclass(frozen=True, slots=True)
class CheckoutChanges:
    """Everything that differs from the last commit, staged or not, with secrets masked."""

    files: tuple[ChangedFile, ...]
    patch: str
    more: int  # How many more files changed but were not compared.
    elsewhere: int  # How many tracked files changed outside the workspace.
