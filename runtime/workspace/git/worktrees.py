"""Makes, lists and removes the worktrees of one repository.

A worktree's folder is whole or absent, whenever Lastword is killed. It is filled under a scratch
name and then renamed, and it gets a scratch name again before it is deleted.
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
from .isolated import IsolatedGit, headless
from .types import EnteredWorktree, FetchRequired, GitError, Worktree

# Scratch names. No worktree's name starts with a dot.
_FILLING, _DISCARDED = ".filling-", ".discarded-"


def branch_of(shadow: IsolatedGit, checkout: Repository) -> str | None:
    """During a rebase, the one that is being rebased."""
    names = [
        read_text_or_empty(checkout.git_dir / f"rebase-{kind}" / "head-name")
        for kind in ("merge", "apply")
    ]
    head = shadow.git("symbolic-ref", "-q", "HEAD", of=headless(checkout), ok=(0, 1))
    found = (re.fullmatch("refs/heads/(.+)\n?", each) for each in (head, *names))
    return next((each[1] for each in found if each), None)


class Worktrees:
    """The shadow is of `workspace`'s checkout. Each method raises `GitError`."""

    def __init__(self, shadow: IsolatedGit, workspace: Path, policy: Policy) -> None:
        self._shadow = shadow
        self._policy = policy
        self._main = main = shadow.repository
        self._subfolder = workspace.relative_to(main.top)
        digest = hashlib.sha256(os.fsencode(main.common_dir)).hexdigest()[:6]
        self._folder = policy.branches / f"{safe_name(main.common_dir.parent.name)}-{digest}"

    def ours(self) -> list[Worktree]:
        self._empty_discarded()
        found = (self._described(each) for each in self._linked() if self._is_ours(each))
        return sorted(found, key=lambda each: each.name)

    def enter(
        self, name: str, taken: Collection[Path], *, fetch: bool
    ) -> EnteredWorktree | FetchRequired:
        """`taken` has folders that a new one must not get, although they are missing."""
        valid = self._shadow.outside("check-ref-format", "--branch", name, ok=(0, 128))
        if valid != f"{name}\n" or name == "@":
            raise GitError(f"Git does not take {name} as the name of a branch.")
        self._require_no_links()
        if checkout := self._find(name):
            if _is_whole(checkout):
                return self._entered(checkout, is_new=False)
            return self._entered(self._filled(checkout, name, taken), is_new=True)
        for other in self._others():
            if branch_of(self._shadow, other) == name:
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
        if must_fetch := partial_clone.complete(self._shadow, self._policy, start, agreed=fetch):
            return must_fetch
        for folder in ("logs", "worktrees"):  # git could not make them through the shadow's links
            (self._main.common_dir / folder).mkdir(exist_ok=True)
        made_from = self._make_branch(name, remote, start)
        top = self._free_folder(name, [*taken, *(other.top for other in self._linked())])
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._shadow.git("worktree", "add", "--quiet", "--no-checkout", "--", top, name)
        checkout = next(each for each in self._linked() if each.top == top)
        entered = self._entered(self._filled(checkout, name, taken), is_new=True)
        return replace(entered, made_from=made_from)

    def remove(self, name: str) -> list[str]:
        """Remove it unless something would be lost. The branch itself stays.

        Return the refs that now keep the commits which only this worktree reached.
        """
        if not (checkout := self._find(name)):
            raise GitError(f"{name} has no worktree of mine.")
        self._require_no_links()
        if (is_whole := _is_whole(checkout)) and (checkout.git_dir / "locked").exists():
            raise GitError("It is locked. Run git worktree unlock first.")
        try:
            unsaved_work.require_no_work(self._shadow, checkout, has_files=is_whole)
        except GitError as error:
            way_out = "" if is_whole else f" /branch {name} brings its folder back."
            raise GitError(f"{error}{way_out}") from None
        self._require_merged(checkout, even_on_a_branch=is_whole)
        kept = unsaved_work.keep_stray_commits(self._shadow, checkout)
        self._discard(checkout.top)
        (checkout.git_dir / "gitdir").unlink()  # from here on, git does not know the worktree
        shutil.rmtree(checkout.git_dir)
        self._empty_discarded()
        return kept

    # What there is

    def _linked(self) -> Iterator[Repository]:
        """As the repository records them. A worktree's own `.git` file is not asked."""
        shared = self._main.common_dir
        for own in sorted(shared.glob("worktrees/*")):
            if (pointer := read_text_or_empty(own / "gitdir").strip()) and (own / "HEAD").is_file():
                yield Repository(Path(os.path.normpath(own / pointer)).parent, own, shared)

    def _others(self) -> Iterator[Repository]:
        shared = self._main.common_dir
        if self._shadow.settings.get("core.bare") != "true":
            yield Repository(shared.parent, shared, shared)
        yield from self._linked()

    def _is_ours(self, checkout: Repository) -> bool:
        return checkout.top.parent == self._folder and not checkout.top.is_symlink()

    def _find(self, name: str) -> Repository | None:
        ours = filter(self._is_ours, self._linked())
        return next((each for each in ours if self._described(each).name == name), None)

    def _described(self, checkout: Repository) -> Worktree:
        top = checkout.top
        name = branch_of(self._shadow, checkout) or top.name
        return Worktree(name, top, top / self._subfolder, missing=not top.is_dir())

    # Making one

    def _require_no_links(self) -> None:
        """Git would write through them, outside the sandbox."""
        own, shared = self._main.git_dir, self._main.common_dir
        if (own / read_text_or_empty(own / "commondir").strip()).resolve() != shared:
            raise GitError(f"{own / 'commondir'} points to another repository. Remove it.")
        written = [shared / name for name in ("config", "refs", "reftable", "logs", "worktrees")]
        for link in filter(os.path.islink, chain(written, *(each.rglob("*") for each in written))):
            raise GitError(f"{link} is a link, and I do not write through one.")

    def _start_of(self, name: str) -> tuple[str | None, str]:
        """Return the remote that a new branch would track, and the branch's commit."""
        if commit := self._shadow.commit(f"refs/heads/{name}"):
            return None, commit
        keys = (re.fullmatch(r"remote\.(.+)\.url", key) for key in self._shadow.settings)
        remotes = [key[1] for key in keys if key]
        remotes = [each for each in remotes if self._shadow.commit(f"refs/remotes/{each}/{name}")]
        remote = "origin" if "origin" in remotes else next(iter(remotes), None)
        if not (
            start := self._shadow.commit(f"refs/remotes/{remote}/{name}" if remote else "HEAD")
        ):
            raise GitError("This repository has no commit yet, and a branch must start at one.")
        return remote, start

    def _make_branch(self, name: str, remote: str | None, start: str) -> str | None:
        """Return what the branch was made from, or None if it was there."""
        if self._shadow.commit(f"refs/heads/{name}"):
            return None
        self._shadow.git("branch", "--", name, start)
        if not remote:
            return branch_of(self._shadow, self._main) or start[:7]
        for key, value in (("remote", remote), ("merge", f"refs/heads/{name}")):
            config = ("config", "--file", self._main.common_dir / "config", "--replace-all")
            self._shadow.outside(*config, f"branch.{name}.{key}", value)
        return f"{remote}/{name}"

    def _free_folder(self, name: str, used: Collection[Path]) -> Path:
        stem = safe_name(name.replace("/", "-"))
        tops = (self._folder / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
        free = (top for top in tops if not any(each.is_relative_to(top) for each in used))
        return next(top for top in free if not os.path.lexists(top))

    def _filled(self, checkout: Repository, name: str, taken: Collection[Path]) -> Repository:
        """Give a folder to a worktree that has none. Its index and its reflog stay as they are."""
        own, top = checkout.git_dir, checkout.top
        scratch = self._folder / f"{_FILLING}{own.name}"
        for unfinished in (top, scratch):
            self._discard(unfinished)
        if any(folder.is_relative_to(top) for folder in taken):
            top = self._free_folder(name, [*taken, *(other.top for other in self._linked())])
            (own / "gitdir.new").write_bytes(os.fsencode(f"{top / '.git'}\n"))
            (own / "gitdir.new").replace(own / "gitdir")
        if _is_initializing(checkout):
            (own / "locked").unlink()
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        scratch.mkdir()
        try:
            populate(self._shadow, replace(checkout, top=scratch))
            _point(scratch, own)
            scratch.rename(top)
        finally:
            self._discard(scratch)
            self._empty_discarded()
        return replace(checkout, top=top)

    def _entered(self, checkout: Repository, *, is_new: bool) -> EnteredWorktree:
        """Make the workspace's subfolder, which the branch may lack."""
        _point(checkout.top, checkout.git_dir)
        worktree = self._described(checkout)
        try:
            with open_folder(worktree.top, self._subfolder.parts, create=True):
                pass
        except OSError:
            raise GitError(f"On {worktree.name}, {self._subfolder} is not a folder.") from None
        return EnteredWorktree(
            worktree, lacking=missing_content(self._shadow, checkout, is_new=is_new)
        )

    # Removing one

    def _require_merged(self, checkout: Repository, *, even_on_a_branch: bool) -> None:
        branch = branch_of(self._shadow, checkout)
        head = self._shadow.commit("HEAD", headless(checkout))
        if not head or (branch and not even_on_a_branch):
            return
        others = (*([f"--exclude={branch}"] if branch else []), "--branches", "--remotes", "--tags")
        if number := int(self._shadow.git("rev-list", "--count", head, "--not", *others, "--")):
            commits = "1 commit that is" if number == 1 else f"{number:,} commits that are"
            raise GitError(f"It has {commits} neither merged nor pushed.")

    def _discard(self, folder: Path) -> None:
        """Take a folder away in one step. `_empty_discarded` deletes it."""
        with suppress(FileNotFoundError):
            folder.rename(self._folder / f"{_DISCARDED}{os.urandom(8).hex()}")

    def _empty_discarded(self) -> None:
        """Delete the folders that were discarded, also by a removal that was cut off."""
        for folder in self._folder.glob(f"{_DISCARDED}*"):
            shutil.rmtree(folder, ignore_errors=True)


def _point(top: Path, own: Path) -> None:
    """Make a worktree's `.git` file name git's record of it."""
    pointer, text = top / ".git", f"gitdir: {own}\n"
    if read_text_or_empty(pointer) != text:
        pointer.unlink(missing_ok=True)
        with pointer.open("xb") as file:
            file.write(os.fsencode(text))


def _is_initializing(checkout: Repository) -> bool:
    return read_text_or_empty(checkout.git_dir / "locked").strip() == "initializing"


def _is_whole(checkout: Repository) -> bool:
    """Return False if the folder was deleted by hand, or git was cut off before it was filled."""
    if not checkout.top.is_dir():
        return False
    has_files = any(path.name != ".git" for path in checkout.top.iterdir())
    return (checkout.git_dir / "index").exists() or (has_files and not _is_initializing(checkout))
