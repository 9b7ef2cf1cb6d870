"""All the git that Lastword runs itself. `isolated.py` keeps a repository's programs out."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...utils.secrets import scrub
from .. import repositories
from ..policy import Policy
from . import changes
from .isolated import IsolatedGit
from .types import Checkout, CheckoutChanges, EnteredWorktree, FetchRequired, GitError, Worktree
from .worktrees import Worktrees, branch_of

T = TypeVar("T")

READ_S, WRITE_S = 15, 120
_MAX_CONCURRENT = 3  # each takes one of the event loop's few threads


class Git:
    """It takes and gives plain data, so the machine that has a checkout could answer instead.

    Each method takes a workspace, which may be a subfolder of its checkout, and raises `GitError`.
    No command may be able to write in `scratch`.
    """

    def __init__(self, policy: Policy, scratch: Path, env: Mapping[str, str]) -> None:
        self._policy = policy
        self._scratch = scratch
        self._env = policy.outside_environment(env)
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT)
        shutil.rmtree(scratch, ignore_errors=True)  # what a crash left

    async def top(self, workspace: Path) -> Path | None:
        """Of its checkout. This one runs no git, and raises nothing."""
        found = await asyncio.to_thread(repositories.find_enclosing, workspace)
        return found.top if found else None

    async def checkout(self, workspace: Path) -> Checkout:
        return await self._with_git(
            workspace, lambda git: Checkout(git.repository.top, branch_of(git, git.repository))
        )

    async def changes(self, workspace: Path) -> CheckoutChanges:
        read = partial(changes.read, workspace=workspace, policy=self._policy)
        return await self._with_git(workspace, read)

    async def change_times(self, workspace: Path) -> list[float]:
        """When each uncommitted file of its checkout was last written."""
        return await self._with_git(workspace, changes.times)

    async def worktrees(self, workspace: Path) -> list[Worktree]:
        return await self._with_worktrees(workspace, Worktrees.ours)

    async def enter(
        self, workspace: Path, branch: str, taken: Collection[Path], *, fetch: bool = False
    ) -> EnteredWorktree | FetchRequired:
        """Make the branch and its worktree, if need be, in a folder that is not `taken`.

        `fetch` says that a person has agreed to an earlier `FetchRequired`.
        """
        enter = partial(Worktrees.enter, name=branch, taken=taken, fetch=fetch)
        return await self._with_worktrees(workspace, enter)

    async def remove(self, workspace: Path, name: str) -> list[str]:
        """Remove the worktree, unless something would be lost. Return the refs that were made."""
        return await self._with_worktrees(workspace, lambda worktrees: worktrees.remove(name))

    async def _with_worktrees(self, workspace: Path, work: Callable[[Worktrees], T]) -> T:
        branches = self._policy.branches
        if self._policy.hides(branches) or os.path.realpath(branches) != str(branches):
            raise GitError(
                f"Worktrees are kept in {branches}, which is hidden from the agent or has become "
                "a link. Set XDG_DATA_HOME to another folder, and restart me."
            )
        return await self._with_git(
            workspace, lambda git: work(Worktrees(git, workspace, self._policy)), WRITE_S
        )

    async def _with_git(
        self, workspace: Path, work: Callable[[IsolatedGit], T], timeout_s: float = READ_S
    ) -> T:
        def run() -> T:
            if not workspace.is_dir() or workspace.resolve() != workspace:
                raise GitError(f"{workspace} is missing, or has become a link.")
            if not (repository := repositories.find_enclosing(workspace)):
                raise GitError(f"{workspace} is not in a git repository.")
            self._scratch.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                return work(
                    IsolatedGit(repository, Path(folder), self._policy, self._env, timeout_s)
                )

        try:
            async with self._slots:
                return await asyncio.to_thread(run)
        except OSError as error:
            raise GitError(scrub(f"{error.filename or workspace}: {error.strerror}.")) from None
        except (GitError, ValueError, RuntimeError) as error:  # a NUL in a name, a loop of links
            raise GitError(scrub(str(error))) from None
