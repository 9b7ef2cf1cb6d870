"""Which folder a conversation works in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .ref import WorkspaceRef


@dataclass
class Projects:
    default: Path
    named: Mapping[str, Path]
    branches: Path  # their worktrees are under it
    configured: bool = True  # False if the default was chosen for this run alone
    admitted: set[Path] = field(default_factory=set)  # vetted since the start
    on_workers: Sequence[str] = ()  # `named` gets these too

    def __post_init__(self) -> None:
        self.replace_named(self.named)

    def replace_named(self, projects: Mapping[str, Path]) -> None:
        """In place of those before. Work under way in one of these may finish."""
        self.admitted.update(self.named.values())
        self.named = {**projects, **{name: WorkspaceRef(name).encode() for name in self.on_workers}}

    def folder(self, project: str | None, sent_from: str | None = None) -> Path:
        """`sent_from` is a message's own workspace, which stands in for the default."""
        return self.named.get(project or "") or Path(sent_from or self.default)

    def is_gone(self, project: str | None) -> bool:
        return bool(project) and project not in self.named

    def is_guess(self, project: str | None) -> bool:
        """For input that names no folder: whether it may have been meant for another one."""
        return not (project or self.configured)

    def has(self, folder: Path) -> bool:
        """Whether the sandbox was set up with this folder in mind."""
        if project := WorkspaceRef.parse(folder).project:
            return project in self.on_workers
        roots = (self.default, self.branches, *self.named.values(), *self.admitted)
        return any(map(folder.is_relative_to, roots))

    def is_worktree(self, folder: Path) -> bool:
        return folder.is_relative_to(self.branches) or bool(WorkspaceRef.parse(folder).worker)


def is_missing(folder: Path) -> bool:
    """A worker looks for its own."""
    return not (WorkspaceRef.parse(folder).is_remote or folder.is_dir())
