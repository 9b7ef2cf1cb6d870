"""Defines what checkpoints record, and what /undo and /redo return, as plain data."""

import stat
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from ...utils.errors import LastwordError
from ..git.types import CheckoutChanges


class CheckpointError(LastwordError):
    """A checkpoint could not be made or used. The message is plain text for a chat."""


class Reason(StrEnum):
    """Why a path is not restored. The chat sees the value."""

    IGNORED = "ignored, so no copy is kept"
    TOO_LARGE = "too large, so no copy is kept"
    UNREADABLE = "cannot be copied"
    PROTECTED = "protected"
    CHANGED_SINCE = "changed since"
    NOT_THE_TURNS = "changed by someone else during the turn"
    SHARED = "someone else may have changed it too"
    MOVED_IN = "may be a moved file that has no other copy"
    FAILED = "could not be written"


class Version(NamedTuple):
    """The state of one path. A path that checkpoints leave out has the mode 0."""

    mode: int  # as in `os.stat`, with the type of file
    content: str  # a file's digest, a link's target, or the `Reason` why the path is left out

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Change(NamedTuple):
    """Two states of one path. None means that the path does not exist."""

    before: Version | None
    after: Version | None

    @property
    def is_of_a_folder(self) -> bool:
        return all(version.is_folder for version in self if version)


class Observation(NamedTuple):
    """A change that a scan found, and the span of time in which it was made."""

    path: str
    change: Change
    earliest: float
    latest: float
    # If the content is older than the previous scan, which had no copy of it: when it was written.
    written_by: float | None = None


@dataclass
class TurnChanges:
    """All that one turn changed in its workspace. Paths are relative to the workspace."""

    turn: int
    title: str  # the first words of the turn's input
    ended_at: float = 0
    changes: dict[str, Change] = field(default_factory=dict)
    left: dict[str, Reason] = field(default_factory=dict)  # the paths that cannot be restored
    changed_git: bool = False  # the turn staged files, committed, or changed a branch
    problem: str | None = None  # why the turn has no complete checkpoint

    @property
    def is_empty(self) -> bool:
        left_its_own = any(reason is not Reason.NOT_THE_TURNS for reason in self.left.values())
        return not (self.changes or left_its_own or self.changed_git or self.problem)


@dataclass(frozen=True, slots=True)
class Paths:
    """The first few of some paths, with secrets masked, and how many there are in all."""

    first: tuple[str, ...]
    count: int


@dataclass(frozen=True, slots=True)
class Restored:
    """The result of an undo or a redo."""

    title: str
    restored: Paths
    left: Paths  # each is followed by its reason, in brackets
    changed_git: bool
    problem: str | None
    has_earlier_part: bool = False  # see `History.has_earlier_part`


@dataclass(frozen=True, slots=True)
class TurnDiff:
    """What one turn changed, for /diff last."""

    title: str
    changes: CheckoutChanges
    problem: str | None
    has_earlier_part: bool = False
