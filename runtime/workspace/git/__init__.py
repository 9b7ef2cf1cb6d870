"""Runs the git operations that Lastword itself needs, such as those of /diff and /branch.

`isolated.py` makes sure that none of them runs a program that the repository configures.
"""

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
from .types import Checkout, CheckoutChanges, FetchRequired, GitError, PreparedWorktree, Worktree
from .worktrees import Worktrees, branch_of

T = TypeVar("T")

READ_S, WRITE_S = 15, 120
_MAX_CONCURRENT = 3  # Each takes one of the event loop's few threads.


class Git:
    """The async interface to git on this machine.

    Arguments and results are plain data, so that a worker can answer the same calls. Each method
    takes a workspace, which may be a subfolder of its checkout, and raises `GitError`. Sandboxed
    commands must not be able to write in `scratch`.
    """

    def __init__(self, policy: Policy, scratch: Path, env: Mapping[str, str]) -> None:
        self._policy = policy
        self._scratch = scratch
        self._env = policy.outside_environment(env)
        self._slots = asyncio.Semaphore(_MAX_CONCURRENT)
        shutil.rmtree(scratch, ignore_errors=True)  # A crash may have left files there.

    async def top(self, workspace: Path) -> Path | None:
        """Return the top folder of the workspace's checkout, if any. This never raises."""
        found = await asyncio.to_thread(repositories.find_enclosing, workspace)
        return found.top if found else None

    async def checkout(self, workspace: Path) -> Checkout:
        """Return the top folder and the current branch of the workspace's checkout."""
        return await self._with_git(
            workspace, lambda git: Checkout(git.repository.top, branch_of(git, git.repository))
        )

    async def changes(self, workspace: Path) -> CheckoutChanges:
        """Return the workspace's uncommitted changes."""
        read = partial(changes.read, workspace=workspace, policy=self._policy)
        return await self._with_git(workspace, read)

    async def change_times(self, workspace: Path) -> list[float]:
        """Return the time at which each uncommitted file of the checkout was last changed."""
        return await self._with_git(workspace, changes.times)

    async def worktrees(self, workspace: Path) -> list[Worktree]:
        """Return the worktrees that Lastword has made for the workspace's repository."""
        return await self._with_worktrees(workspace, Worktrees.managed)

    async def prepare_worktree(
        self, workspace: Path, branch: str, taken: Collection[Path], *, fetch: bool = False
    ) -> PreparedWorktree | FetchRequired:
        """Return a branch's worktree, creating the branch and the worktree if they are missing.

        A new worktree gets a folder that is not in `taken`. `fetch` says that a person has agreed
        to an earlier `FetchRequired`.
        """
        prepare = partial(Worktrees.prepare, name=branch, taken=taken, fetch=fetch)
        return await self._with_worktrees(workspace, prepare)

    async def remove(self, workspace: Path, name: str) -> list[str]:
        """Remove a worktree unless work would be lost.

        Return the refs that were created to keep commits which only that worktree reached.
        """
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
        """Call `work` in a thread with an `IsolatedGit`, and turn its errors into `GitError`."""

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
        # The last two come from a NUL in a name and from a loop of links.
        except (GitError, ValueError, RuntimeError) as error:
            raise GitError(scrub(str(error))) from None
