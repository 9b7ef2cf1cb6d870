"""Defines `WorkspaceRef`, which says on which machine a folder is.

The database and the agent API hold a workspace as a path, so a worker's folder is encoded as one.
Such a path is relative, and the bot never opens it.

- `workers:/site` is the folder of the project `site`, on whichever worker has the conversation.
- `workers:/site@laptop/home/ann/x` is `/home/ann/x` on the worker `laptop`, such as a worktree.
"""

from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Self

_PREFIX = "workers:"


@dataclass(frozen=True, slots=True)
class WorkspaceRef:
    """A folder on the bot's machine, on one worker, or on any worker of a project."""

    project: str | None  # None for a folder on the bot's machine.
    worker: str | None = None  # None unless only one worker has the folder.
    path: Path = Path("/")  # The path on the machine that has the folder.

    @classmethod
    def parse(cls, folder: Path) -> Self:
        """Decode a workspace's path. An ordinary path names a folder on the bot's machine."""
        match folder.parts:
            case (prefix, place, *parts) if prefix == _PREFIX:
                project, _, worker = place.partition("@")
                return cls(project or None, worker or None, Path("/", *parts))
        return cls(None, path=folder)

    @property
    def is_remote(self) -> bool:
        return self.project is not None

    def encode(self) -> Path:
        """Return the path that stands for this folder in the database and in orders."""
        if self.project is None:
            return self.path
        place = f"{self.project}@{self.worker}" if self.worker else self.project
        return Path(_PREFIX, place, *self.path.parts[1:])


def qualify_paths(worker: str, project: str, value: Any) -> Any:
    """Return a copy of a worker's answer in which every path is marked as that worker's.

    This keeps a worker from naming a file on the bot's machine.
    """
    if isinstance(value, Path):
        return WorkspaceRef(project, worker, value).encode()
    if isinstance(value, list):
        return [qualify_paths(worker, project, element) for element in value]
    if is_dataclass(value) and not isinstance(value, type):
        qualified = {
            field.name: qualify_paths(worker, project, getattr(value, field.name))
            for field in fields(value)
        }
        return replace(value, **qualified)
    return value
