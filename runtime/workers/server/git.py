"""Runs git for a conversation whose workspace is on a worker."""

import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from ...workspace.git.types import (
    Checkout,
    CheckoutChanges,
    FetchRequired,
    GitError,
    InterruptedGitError,
    PreparedWorktree,
    Worktree,
)
from ...workspace.ref import WorkspaceRef, qualify_paths
from ..messages import Rejected, RunGit
from .connection import WorkerUnavailable
from .pool import WorkerPool

T = TypeVar("T")


class RemoteGit:
    """Has the same methods as `Git`, and forwards each call to the conversation's worker."""

    def __init__(self, pool: WorkerPool, conversation: str) -> None:
        self._pool = pool
        self._conversation = conversation

    async def top(self, workspace: Path) -> Path | None:
        with suppress(GitError):
            return await self._run(RunGit("top", workspace), Path)
        return None

    async def checkout(self, workspace: Path) -> Checkout:
        return await self._run(RunGit("checkout", workspace), Checkout)

    async def changes(self, workspace: Path) -> CheckoutChanges:
        return await self._run(RunGit("changes", workspace), CheckoutChanges)

    async def change_times(self, workspace: Path) -> list[float]:
        """Return the times on the bot's clock. The worker sends ages, since clocks differ."""
        ages = await self._run(RunGit("change_times", workspace), list[float])
        return [time.time() - age for age in ages]

    async def worktrees(self, workspace: Path) -> list[Worktree]:
        return await self._run(RunGit("worktrees", workspace), list[Worktree])

    async def prepare_worktree(
        self, workspace: Path, branch: str, taken: Collection[Path], *, fetch: bool = False
    ) -> PreparedWorktree | FetchRequired:
        call = RunGit("prepare_worktree", workspace, branch, tuple(taken), fetch)
        return await self._run(
            call, cast(type[PreparedWorktree | FetchRequired], PreparedWorktree | FetchRequired)
        )

    async def remove(self, workspace: Path, name: str) -> list[str]:
        return await self._run(RunGit("remove", workspace, name), list[str])

    async def _run(self, call: RunGit, result_type: type[T]) -> T:
        try:
            worker = self._pool.reach(self._conversation, call.workspace)
            answer = await worker.call(call)
            if isinstance(answer, Rejected):
                raise GitError(answer.reason)
            value = TypeAdapter(result_type).validate_python(getattr(answer, "value", None))
        except WorkerUnavailable as error:
            raise InterruptedGitError(str(error)) from None
        except ValidationError:
            raise GitError("The worker's answer was not understood.") from None
        project = WorkspaceRef.parse(call.workspace).project or ""
        return cast(T, qualify_paths(worker.name, project, value))
