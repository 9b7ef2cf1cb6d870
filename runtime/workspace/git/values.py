"""What `Git` answers with. All of it is plain data."""

from dataclasses import dataclass
from pathlib import Path


class GitError(Exception):
    """The message is plain text that is fit for a chat."""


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
class Entered:
    worktree: Worktree
    made_from: str | None = None  # what the branch starts at, if it is new


@dataclass(frozen=True, slots=True)
class ChangedFile:
    path: str  # from the top of the checkout
    added: int = 0
    removed: int = 0
    notes: tuple[str, ...] = ()  # such as "new" and "binary"


@dataclass(frozen=True, slots=True)
class Changes:
    """All that differs from the last commit, staged or not. It holds no known secret."""

    files: tuple[ChangedFile, ...]
    patch: str
    more: int  # files that were only counted
    elsewhere: int  # tracked files that changed outside the workspace
