"""Routes git and file operations to the machine that has the workspace: this one or a worker."""

import asyncio
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ..types.agent_base import Agent
from ..types.messages import Address
from .checkpoints import Checkpoints
from .checkpoints.types import Restored, TurnDiff
from .conversation_files import ConversationFiles, is_from_a_tool
from .git import Git
from .git.types import Checkout, CheckoutChanges, FetchRequired, PreparedWorktree, Worktree
from .ref import WorkspaceRef
from .staging import Staging


class AnyGit(Protocol):
    """The interface of `Git`, whether it runs on this machine or on a worker."""

    async def top(self, workspace: Path) -> Path | None: ...
    async def checkout(self, workspace: Path) -> Checkout: ...
    async def changes(self, workspace: Path) -> CheckoutChanges: ...
    async def change_times(self, workspace: Path) -> list[float]: ...
    async def worktrees(self, workspace: Path) -> list[Worktree]: ...
    async def prepare_worktree(
        self, workspace: Path, branch: str, taken: Collection[Path], *, fetch: bool = False
    ) -> PreparedWorktree | FetchRequired: ...
    async def remove(self, workspace: Path, name: str) -> list[str]: ...


class AnyCheckpoints(Protocol):
    """The commands of `Checkpoints`, whether they are on this machine or on a worker."""

    async def restore(
        self, workspace: Path, conversation: str, request: str, *, redo: bool
    ) -> Restored | None: ...
    async def last_diff(self, workspace: Path, conversation: str) -> TurnDiff | None: ...


class Workers(Protocol):
    """What the engine needs from the workers.

    A project may have several workers. A conversation stays with the one that ran its last turn.
    """

    incoming: Path  # The folder in which attachments wait for a worker to download them.
    on_connect: Callable[[], None]  # This is called whenever a worker has connected.

    def agents(self, project: str) -> Sequence[Agent]:
        """Return a project's agents, with the default first. Every call gives the same objects."""

    def git(self, conversation: Address) -> AnyGit: ...

    def checkpoints(self) -> AnyCheckpoints: ...

    def worker(self, conversation: Address, workspace: Path) -> str:
        """Describe the worker that has this conversation, for the chat."""

    async def stage(
        self, conversation: Address, workspace: Path, name: str, limit: int, guest_of: str | None
    ) -> str: ...

    def possible_holders(self, chats: Collection[str]) -> set[str]:
        """Return the workers that are connected, or that have a conversation of these chats."""

    async def delete_conversations(self, worker: str, threads: Mapping[str, Sequence[str]]) -> None:
        """Have a worker delete these conversations' threads and files. Raises `LastwordError`."""


@dataclass(frozen=True)
class WorkspaceRouter:
    """Chooses between the local and the remote implementation for each workspace."""

    local_git: Git
    local_checkpoints: Checkpoints
    staging: Staging
    files: ConversationFiles
    workers: Workers | None

    def git(self, conversation: Address, workspace: Path) -> AnyGit:
        workers = self._of(workspace)
        return workers.git(conversation) if workers else self.local_git

    def checkpoints(self, workspace: Path) -> AnyCheckpoints:
        workers = self._of(workspace)
        return workers.checkpoints() if workers else self.local_checkpoints

    async def stage(
        self, conversation: Address, workspace: Path, name: str, limit: int, *, guest: bool
    ) -> str:
        """Copy a file for sending, from the conversation's own files or from the workspace."""
        if workspace == self.files.folder or is_from_a_tool(name):
            return await asyncio.to_thread(self.files.stage, str(conversation), name, limit)
        guest_of = str(conversation) if guest else None
        if workers := self._of(workspace):
            return await workers.stage(conversation, workspace, name, limit, guest_of)
        return await asyncio.to_thread(self.staging.stage, workspace, name, limit, guest_of)

    def attachments_in(self, workspace: Path) -> Path:
        """Return the local folder in which to save the attachments for this workspace."""
        workers = self._of(workspace)
        return workers.incoming if workers else workspace

    def worker(self, conversation: Address, workspace: Path) -> str | None:
        """Describe the worker that has this conversation, or return None if it runs here."""
        workers = self._of(workspace)
        return workers.worker(conversation, workspace) if workers else None

    def _of(self, workspace: Path) -> Workers | None:
        return self.workers if WorkspaceRef.parse(workspace).is_remote else None
