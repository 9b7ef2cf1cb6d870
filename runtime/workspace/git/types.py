"""What `Git` answers with. All of it is plain data."""

from dataclasses import dataclass
from pathlib import Path


class GitError(Exception):
    """The message is plain text that is fit for a chat."""


class InterruptedGitError(GitError):
    """The machine went away before it answered, so the work may or may not have been done."""


@dataclass(frozen=True, slots=True)
class Checkout:
    top: Path
    branch: str | None  # None if HEAD is detached


@dataclass(frozen=True, slots=True)
class Worktree:
    """One that Lastword made."""

    name: str  # its branch, or its folder's name if HEAD is detached
    top: Path
    workspace: Path  # the top, or the same subfolder as in the main checkout
    missing: bool = False  # it was deleted by hand


@dataclass(frozen=True, slots=True)
class MissingContent:
    """What a worktree does not have, since Lastword's git runs no program of the repository's."""

    submodules: tuple[str, ...] = ()  # the paths of those that are empty
    lfs_files: int = 0  # how many are only pointers
    filters: tuple[str, ...] = ()  # other filters that would have converted files, by name


@dataclass(frozen=True, slots=True)
class EnteredWorktree:
    worktree: Worktree
    made_from: str | None = None  # what the branch starts at, if it is new
    lacking: MissingContent = MissingContent()


@dataclass(frozen=True, slots=True)
class FetchRequired:
    """Nothing was made. A partial clone must first fetch files, and a person must agree to that."""

    host: str


@dataclass(frozen=True, slots=True)
class ChangedFile:
    path: str  # from the top of the checkout
    added: int = 0
    removed: int = 0
    notes: tuple[str, ...] = ()  # such as "new" and "binary"


@dataclass(frozen=True, slots=True)
class CheckoutChanges:
    """All that differs from the last commit, staged or not. It holds no known secret."""

    files: tuple[ChangedFile, ...]
    patch: str
    more: int  # files that were only counted
    elsewhere: int  # tracked files that changed outside the workspace
