"""Creates, lists and removes the worktrees of one repository.

A worktree's folder is either complete or absent, whenever Lastword is killed. It is populated under
a temporary name and then renamed, and it is renamed again before it is deleted.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from ..policy import Policy
from ..repositories import Repository, read_text_or_empty
from ..safe_paths import open_folder, safe_name
from . import partial_clone, unsaved_work
from .checkout import missing_content, populate
from .isolated import IsolatedGit, without_files
from .types import FetchRequired, GitError, PreparedWorktree, Worktree

# The prefixes of temporary folders. No worktree's name starts with a dot.
_POPULATING, _DISCARDED = ".filling-", ".discarded-"


def branch_of(git: IsolatedGit, checkout: Repository) -> str | None:
    """Return the branch that is checked out or being rebased, or None if HEAD is detached."""
    names = [
        read_text_or_empty(checkout.git_dir / f"rebase-{kind}" / "head-name")
        for kind in ("merge", "apply")
    ]
    head = git.run("symbolic-ref", "-q", "HEAD", checkout=without_files(checkout), ok=(0, 1))
    found = (re.fullmatch("refs/heads/(.+)\n?", ref) for ref in (head, *names))
    return next((match[1] for match in found if match), None)


class Worktrees:
    """Manages the worktrees of the repository that contains `workspace`.

    `git` must be set up for that workspace's checkout. Each method raises `GitError`.
    """

    def __init__(self, git: IsolatedGit, workspace: Path, policy: Policy) -> None:
        self._git = git
        self._policy = policy
        self._main = main = git.repository
        self._subfolder = workspace.relative_to(main.top)
        digest = hashlib.sha256(os.fsencode(main.common_dir)).hexdigest()[:6]
        self._folder = policy.branches / f"{safe_name(main.common_dir.parent.name)}-{digest}"

    def managed(self) -> list[Worktree]:
        """Return the worktrees that Lastword made, sorted by name."""
        self._delete_discarded()
        found = (
            self._describe(checkout)
            for checkout in self._linked_worktrees()
            if self._is_ours(checkout)
        )
        return sorted(found, key=lambda worktree: worktree.name)

    def prepare(
        self, name: str, taken: Collection[Path], *, fetch: bool
    ) -> PreparedWorktree | FetchRequired:
        """Return the worktree of a branch, creating the branch and the worktree if necessary.

        `taken` lists folders that a new worktree must not get, even though they are missing.
        """
        valid = self._git.run_without_repository("check-ref-format", "--branch", name, ok=(0, 128))
        if valid != f"{name}\n" or name == "@":
            raise GitError(f"Git does not take {name} as the name of a branch.")
        self._require_no_links()
        if checkout := self._find(name):
            if _is_complete(checkout):
                return self._finish_preparing(checkout, is_new=False)
            return self._finish_preparing(self._create_folder(checkout, name, taken), is_new=True)
        for other in self._all_checkouts():
            if branch_of(self._git, other) == name:
                gone = "" if other.top.exists() else " If that is gone, run git worktree prune."
                raise GitError(
                    f"{name} is checked out in {other.top}, and git allows it in one place only."
                    + gone
                )
        if self._folder.is_relative_to(self._main.top):
            raise GitError(
                f"Worktrees are kept in {self._folder.parent}, which is inside this checkout. "
                "Set XDG_DATA_HOME to a folder outside it, and restart me."
            )
        remote, start = self._start_of(name)
        if must_fetch := partial_clone.fetch_missing(self._git, self._policy, start, agreed=fetch):
            return must_fetch
        for folder in ("logs", "worktrees"):  # Git cannot create these through the shadow's links.
            (self._main.common_dir / folder).mkdir(exist_ok=True)
        made_from = self._make_branch(name, remote, start)
        top = self._free_folder(name, [*taken, *(other.top for other in self._linked_worktrees())])
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._git.run("worktree", "add", "--quiet", "--no-checkout", "--", top, name)
        checkout = next(other for other in self._linked_worktrees() if other.top == top)
        prepared = self._finish_preparing(self._create_folder(checkout, name, taken), is_new=True)
        return replace(prepared, made_from=made_from)

    def remove(self, name: str) -> list[str]:
        """Remove a worktree unless work would be lost. Its branch stays.

        Return the refs that now keep the commits which only this worktree reached.
        """
        if not (checkout := self._find(name)):
            raise GitError(f"{name} has no worktree of mine.")
        self._require_no_links()
        if (is_complete := _is_complete(checkout)) and (checkout.git_dir / "locked").exists():
            raise GitError("It is locked. Run git worktree unlock first.")
        try:
            unsaved_work.require_no_work(self._git, checkout, has_files=is_complete)
        except GitError as error:
            hint = "" if is_complete else f" /branch {name} brings its folder back."
            raise GitError(f"{error}{hint}") from None
        self._require_merged(checkout, even_on_a_branch=is_complete)
        kept = unsaved_work.keep_stray_commits(self._git, checkout)
        self._discard(checkout.top)
        (checkout.git_dir / "gitdir").unlink()  # From here on, git does not know the worktree.
        shutil.rmtree(checkout.git_dir)
        self._delete_discarded()
        return kept

    # Listing

    def _linked_worktrees(self) -> Iterator[Repository]:
        """Yield the worktrees in the repository's records, without trusting their `.git` files."""
        common_dir = self._main.common_dir
        for git_dir in sorted(common_dir.glob("worktrees/*")):
            if (pointer := read_text_or_empty(git_dir / "gitdir").strip()) and (
                git_dir / "HEAD"
            ).is_file():
                yield Repository(
                    Path(os.path.normpath(git_dir / pointer)).parent, git_dir, common_dir
                )

    def _all_checkouts(self) -> Iterator[Repository]:
        common_dir = self._main.common_dir
        if self._git.settings.get("core.bare") != "true":
            yield Repository(common_dir.parent, common_dir, common_dir)
        yield from self._linked_worktrees()

    def _is_ours(self, checkout: Repository) -> bool:
        return checkout.top.parent == self._folder and not checkout.top.is_symlink()

    def _find(self, name: str) -> Repository | None:
        ours = filter(self._is_ours, self._linked_worktrees())
        return next((checkout for checkout in ours if self._describe(checkout).name == name), None)

    def _describe(self, checkout: Repository) -> Worktree:
        top = checkout.top
        name = branch_of(self._git, checkout) or top.name
        return Worktree(name, top, top / self._subfolder, missing=not top.is_dir())

    # Creating

    def _require_no_links(self) -> None:
        """Refuse links inside `.git`, through which git would write outside the sandbox."""
        git_dir, common_dir = self._main.git_dir, self._main.common_dir
        if (git_dir / read_text_or_empty(git_dir / "commondir").strip()).resolve() != common_dir:
            raise GitError(f"{git_dir / 'commondir'} points to another repository. Remove it.")
        written = [
            common_dir / name for name in ("config", "refs", "reftable", "logs", "worktrees")
        ]
        for link in filter(os.path.islink, chain(written, *(path.rglob("*") for path in written))):
            raise GitError(f"{link} is a link, and I do not write through one.")

    def _start_of(self, name: str) -> tuple[str | None, str]:
        """Return the remote that a new branch would track, and the branch's commit."""
        if commit := self._git.resolve_commit(f"refs/heads/{name}"):
            return None, commit
        keys = (re.fullmatch(r"remote\.(.+)\.url", key) for key in self._git.settings)
        remotes = [key[1] for key in keys if key]
        remotes = [
            candidate
            for candidate in remotes
            if self._git.resolve_commit(f"refs/remotes/{candidate}/{name}")
        ]
        remote = "origin" if "origin" in remotes else next(iter(remotes), None)
        if not (
            start := self._git.resolve_commit(f"refs/remotes/{remote}/{name}" if remote else "HEAD")
        ):
            raise GitError("This repository has no commit yet, and a branch must start at one.")
        return remote, start

    def _make_branch(self, name: str, remote: str | None, start: str) -> str | None:
        """Create a branch and return the name of its start point, or None if it existed."""
        if self._git.resolve_commit(f"refs/heads/{name}"):
            return None
        self._git.run("branch", "--", name, start)
        if not remote:
            return branch_of(self._git, self._main) or start[:7]
        for key, value in (("remote", remote), ("merge", f"refs/heads/{name}")):
            config = ("config", "--file", self._main.common_dir / "config", "--replace-all")
            self._git.run_without_repository(*config, f"branch.{name}.{key}", value)
        return f"{remote}/{name}"

    def _free_folder(self, name: str, used: Collection[Path]) -> Path:
        stem = safe_name(name.replace("/", "-"))
        tops = (self._folder / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
        free = (top for top in tops if not any(folder.is_relative_to(top) for folder in used))
        return next(top for top in free if not os.path.lexists(top))

    def _create_folder(
        self, checkout: Repository, name: str, taken: Collection[Path]
    ) -> Repository:
        """Check out the files of a worktree that has no folder, keeping its index and reflog."""
        git_dir, top = checkout.git_dir, checkout.top
        scratch = self._folder / f"{_POPULATING}{git_dir.name}"
        for unfinished in (top, scratch):
            self._discard(unfinished)
        if any(folder.is_relative_to(top) for folder in taken):
            top = self._free_folder(
                name, [*taken, *(other.top for other in self._linked_worktrees())]
            )
            (git_dir / "gitdir.new").write_bytes(os.fsencode(f"{top / '.git'}\n"))
            (git_dir / "gitdir.new").replace(git_dir / "gitdir")
        if _is_initializing(checkout):
            (git_dir / "locked").unlink()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch.mkdir()
        try:
            populate(self._git, replace(checkout, top=scratch))
            _write_git_pointer(scratch, git_dir)
            scratch.rename(top)
        finally:
            self._discard(scratch)
            self._delete_discarded()
        return replace(checkout, top=top)

    def _finish_preparing(self, checkout: Repository, *, is_new: bool) -> PreparedWorktree:
        """Create the workspace's subfolder, which the branch may lack, and describe the result."""
        _write_git_pointer(checkout.top, checkout.git_dir)
        worktree = self._describe(checkout)
        try:
            with open_folder(worktree.top, self._subfolder.parts, create=True):
                pass
        except OSError:
            raise GitError(f"On {worktree.name}, {self._subfolder} is not a folder.") from None
        return PreparedWorktree(
            worktree, lacking=missing_content(self._git, checkout, is_new=is_new)
        )

    # Removing

    def _require_merged(self, checkout: Repository, *, even_on_a_branch: bool) -> None:
        """Raise `GitError` if HEAD has commits that no other branch, remote or tag contains."""
        branch = branch_of(self._git, checkout)
        head = self._git.resolve_commit("HEAD", without_files(checkout))
        if not head or (branch and not even_on_a_branch):
            return
        others = (*([f"--exclude={branch}"] if branch else []), "--branches", "--remotes", "--tags")
        if number := int(self._git.run("rev-list", "--count", head, "--not", *others, "--")):
            commits = "1 commit that is" if number == 1 else f"{number:,} commits that are"
            raise GitError(f"It has {commits} neither merged nor pushed.")

    def _discard(self, folder: Path) -> None:
        """Move a folder aside in one atomic step, for `_delete_discarded` to delete."""
        with suppress(FileNotFoundError):
            folder.rename(self._folder / f"{_DISCARDED}{os.urandom(8).hex()}")

    def _delete_discarded(self) -> None:
        """Delete the folders that `_discard` has renamed, including any left over from a crash."""
        for folder in self._folder.glob(f"{_DISCARDED}*"):
            shutil.rmtree(folder, ignore_errors=True)


def _write_git_pointer(top: Path, git_dir: Path) -> None:
    """Make a worktree's `.git` file point at its git directory."""
    pointer, text = top / ".git", f"gitdir: {git_dir}\n"
    if read_text_or_empty(pointer) != text:
        pointer.unlink(missing_ok=True)
        with pointer.open("xb") as file:
            file.write(os.fsencode(text))


def _is_initializing(checkout: Repository) -> bool:
    return read_text_or_empty(checkout.git_dir / "locked").strip() == "initializing"


def _is_complete(checkout: Repository) -> bool:
    """Return False if a worktree's folder was deleted, or git was killed while populating it."""
    if not checkout.top.is_dir():
        return False
    has_files = any(path.name != ".git" for path in checkout.top.iterdir())
    return (checkout.git_dir / "index").exists() or (has_files and not _is_initializing(checkout))
