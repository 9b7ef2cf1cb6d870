"""Maps the bot's references to workspaces onto a worker's folders, and refuses all others."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...utils.errors import LastwordError
from ...workspace.ref import WorkspaceRef
from ...workspace.safe_paths import ATTACHMENTS


@dataclass(frozen=True)
class WorkerFolders:
    worker: str
    projects: Mapping[str, Path]
    branches: Path

    def workspace(self, remote_path: Path) -> Path:
        """Return the project folder or worktree in which commands will run.

        Raises `LastwordError` if it is missing, or is not one of this worker's.
        """
        folder = self.checkout(remote_path)
        if not (folder in self.projects.values() or folder.is_relative_to(self.branches)):
            raise LastwordError(f"{folder} is not among the folders of the worker {self.worker}.")
        if not os.path.isdir(folder):  # noqa: PTH112 (`is_dir` raises if access is denied)
            raise LastwordError(f"The folder {folder} is missing on the worker {self.worker}.")
        return folder

    def checkout(self, remote_path: Path) -> Path:
        """Like `workspace`, but also allow a folder in or above one, since git only reads it."""
        ref = WorkspaceRef.parse(remote_path)
        if not (main := self.projects.get(project := ref.project or "")):
            raise LastwordError(f"The worker {self.worker} has no project {project}.")
        if not ref.worker:
            return main
        folder = ref.path
        allowed = any(map(folder.is_relative_to, (main, self.branches))) or folder in main.parents
        if ref.worker != self.worker or ".." in folder.parts or not allowed:
            raise LastwordError(f"{folder} is not among the folders of the worker {self.worker}.")
        return folder

    def all_workspaces(self) -> list[Path]:
        """Return the projects' folders, and each folder of a worktree that has had attachments."""
        found = self.branches.rglob(ATTACHMENTS[0])
        return [*self.projects.values(), *(path.parent for path in found if path.is_dir())]

    def local_paths(self, remote_paths: tuple[Path, ...]) -> list[Path]:
        """Return the local paths of those folders that are on this worker."""
        return [
            ref.path for ref in map(WorkspaceRef.parse, remote_paths) if ref.worker == self.worker
        ]
