"""Maps the names of projects to their folders, on this machine or on workers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .ref import WorkspaceRef


@dataclass
class Projects:
    """The folders that conversations can work in: the default workspace and named projects."""

    default: Path
    named: Mapping[str, Path]
    branches: Path  # The folder that holds the worktrees of /branch.
    # Other folders that were validated since the bot started.
    admitted: set[Path] = field(default_factory=set)
    # All work is in `default`, whichever project or worktree a conversation has stored.
    only_default: bool = False
    on_workers: Sequence[str] = ()  # The projects that workers serve. They are added to `named`.

    def __post_init__(self) -> None:
        self.replace_named(self.named)

    def replace_named(self, projects: Mapping[str, Path]) -> None:
        """Replace the named projects. Work under way in a removed project may still finish."""
        self.admitted.update(self.named.values())
        self.named = {**projects, **{name: WorkspaceRef(name).encode() for name in self.on_workers}}

    def folder(self, project: str | None, sent_from: str | None = None) -> Path:
        """Return a project's folder, or else the default.

        `sent_from` is a workspace that came with the message, and takes the place of the default.
        """
        return self.named.get(project or "") or Path(sent_from or self.default)

    def folders(self) -> list[Path]:
        """Return every workspace that the bot has had since it started, except worktrees."""
        return [self.default, *self.named.values(), *self.admitted]

    def is_gone(self, project: str | None) -> bool:
        """Return whether this names a project that is no longer in the settings."""
        return bool(project) and project not in self.named and not self.only_default

    def has(self, folder: Path) -> bool:
        """Return whether this folder is in a workspace that the sandbox was set up for."""
        if project := WorkspaceRef.parse(folder).project:
            return project in self.on_workers
        roots = (self.default, self.branches, *self.named.values(), *self.admitted)
        return any(map(folder.is_relative_to, roots))

    def is_worktree(self, folder: Path) -> bool:
        """Return whether this folder is in a worktree of /branch, here or on a worker."""
        return folder.is_relative_to(self.branches) or bool(WorkspaceRef.parse(folder).worker)


def is_missing(folder: Path) -> bool:
    """Return whether a local workspace does not exist. A worker checks its own folders."""
    return not (WorkspaceRef.parse(folder).is_remote or folder.is_dir())
