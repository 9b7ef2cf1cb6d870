"""A worker's own folders, from the names that the bot has for them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...utils.errors import LastwordError
from ...workspace.ref import WorkspaceRef


@dataclass(frozen=True)
class Folders:
    worker: str
    projects: Mapping[str, Path]
    branches: Path

    def workspace(self, named: Path) -> Path:
        """A project's folder, or a worktree. Commands will write there. Raises `LastwordError`."""
        folder = self.checkout(named)
        if not (folder in self.projects.values() or folder.is_relative_to(self.branches)):
            raise LastwordError(f"{folder} is not among the folders of the worker {self.worker}.")
        if not folder.is_dir():
            raise LastwordError(f"The folder {folder} is missing on the worker {self.worker}.")
        return folder

    def checkout(self, named: Path) -> Path:
        """The same, or a folder in or above one, which git only reads."""
        ref = WorkspaceRef.parse(named)
        if not (main := self.projects.get(project := ref.project or "")):
            raise LastwordError(f"The worker {self.worker} has no project {project}.")
        if not ref.worker:
            return main
        folder = ref.path
        near = any(map(folder.is_relative_to, (main, self.branches))) or folder in main.parents
        if ref.worker != self.worker or ".." in folder.parts or not near:
            raise LastwordError(f"{folder} is not among the folders of the worker {self.worker}.")
        return folder

    def own(self, named: tuple[Path, ...]) -> list[Path]:
        return [ref.path for ref in map(WorkspaceRef.parse, named) if ref.worker == self.worker]
