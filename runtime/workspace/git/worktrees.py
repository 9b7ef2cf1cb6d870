"""Makes, lists and removes the worktrees of one repository."""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from runtime.workspace.folders import ATTACHMENTS, opened, safe_name
from runtime.workspace.git import changes
from runtime.workspace.git.shadow import Shadow
from runtime.workspace.git.values import Entered, GitError, Worktree
from runtime.workspace.repositories import Repository, text_of

# Ignored files that a tool makes again, or that the chat still has. Any other may be precious.
_DISPOSABLE = {"node_modules", ".venv", "__pycache__", ".tox", ".DS_Store", ATTACHMENTS[0]}
_CACHE_TAG = "CACHEDIR.TAG"  # pytest, mypy, ruff, uv and Cargo mark their folders with it
_NAMED = 3  # files in a refusal


def branch_of(shadow: Shadow, checkout: Repository) -> str | None:
    """During a rebase, the one that is being rebased."""
    names = [text_of(checkout.own / f"rebase-{kind}" / "head-name") for kind in ("merge", "apply")]
    head = shadow.git("symbolic-ref", "-q", "HEAD", of=_headless(checkout), ok=(0, 1))
    found = (re.fullmatch("refs/heads/(.+)\n?", each) for each in (head, *names))
    return next((each[1] for each in found if each), None)


class Worktrees:
    """The shadow is of `workspace`'s checkout. Each method raises `GitError`."""

    def __init__(self, shadow: Shadow, workspace: Path, branches: Path) -> None:
        self._shadow = shadow
        self._main = main = shadow.repository
        self._subfolder = workspace.relative_to(main.top)
        digest = hashlib.sha256(os.fsencode(main.shared)).hexdigest()[:6]
        self._folder = branches / f"{safe_name(main.shared.parent.name)}-{digest}"

    def ours(self) -> list[Worktree]:
        found = (self._described(each) for each in self._linked() if self._is_ours(each))
        return sorted(found, key=lambda each: each.name)

    def enter(self, name: str, taken: Collection[Path]) -> Entered:
        """`taken` has folders that a new one must not get, although they are missing."""
        valid = self._shadow.outside("check-ref-format", "--branch", name, ok=(0, 128))
        if valid != f"{name}\n" or name == "@":
            raise GitError(f"Git does not take {name} as the name of a branch.")
        self._require_no_links()
        if checkout := self._find(name):
            if _is_whole(checkout):
                return Entered(self._finished(checkout))
            self._require_merged(checkout, even_on_a_branch=False)
            self._delete(checkout)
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
        for each in ("logs", "worktrees"):  # git could not make them through the shadow's links
            (self._main.shared / each).mkdir(exist_ok=True)
        made_from = self._make_branch(name)
        top = self._free_folder(name, taken)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._shadow.git("worktree", "add", "--quiet", "--", top, name)
        checkout = next(each for each in self._linked() if each.top == top)
        return Entered(self._finished(checkout), made_from)

    def remove(self, name: str) -> None:
        """Only if nothing would be lost. The branch itself stays."""
        if not (checkout := self._find(name)):
            raise GitError(f"{name} has no worktree of mine.")
        self._require_no_links()
        if _is_whole(checkout):
            if (checkout.own / "locked").exists():
                raise GitError("It is locked. Run git worktree unlock first.")
            for what, paths in self._only_there(checkout).items():
                if paths:
                    more = f" and {len(paths) - _NAMED:,} more" if paths[_NAMED:] else ""
                    raise GitError(f"It has {what}: {', '.join(paths[:_NAMED])}{more}.")
        self._require_merged(checkout, even_on_a_branch=_is_whole(checkout))
        self._delete(checkout)

    # What there is

    def _linked(self) -> Iterator[Repository]:
        """As the repository records them. A worktree's own `.git` file is not asked."""
        shared = self._main.shared
        for own in sorted(shared.glob("worktrees/*")):
            if (pointer := text_of(own / "gitdir").strip()) and (own / "HEAD").is_file():
                yield Repository(Path(os.path.normpath(own / pointer)).parent, own, shared)

    def _others(self) -> Iterator[Repository]:
        shared = self._main.shared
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

    def _commit(self, ref: str, of: Repository | None = None) -> str:
        words = ("rev-parse", "-q", "--verify", f"{ref}^{{commit}}")
        return self._shadow.git(*words, of=of, ok=(0, 1)).strip()

    # Making one

    def _require_no_links(self) -> None:
        """Git would write through them, outside the sandbox."""
        own, shared = self._main.own, self._main.shared
        if (own / text_of(own / "commondir").strip()).resolve() != shared:
            raise GitError(f"{own / 'commondir'} points to another repository. Remove it.")
        written = [shared / name for name in ("config", "refs", "reftable", "logs", "worktrees")]
        for link in filter(os.path.islink, chain(written, *(each.rglob("*") for each in written))):
            raise GitError(f"{link} is a link, and I do not write through one.")

    def _make_branch(self, name: str) -> str | None:
        """What it was made from, unless it was there."""
        if self._commit(f"refs/heads/{name}"):
            return None
        named = (re.fullmatch(r"remote\.(.+)\.url", key) for key in self._shadow.settings)
        remotes = [each[1] for each in named if each]
        remotes = [each for each in remotes if self._commit(f"refs/remotes/{each}/{name}")]
        remote = "origin" if "origin" in remotes else next(iter(remotes), None)
        if not (start := self._commit(f"refs/remotes/{remote}/{name}" if remote else "HEAD")):
            raise GitError("This repository has no commit yet, and a branch must start at one.")
        self._shadow.git("branch", "--", name, start)
        if not remote:
            return branch_of(self._shadow, self._main) or start[:7]
        for key, value in (("remote", remote), ("merge", f"refs/heads/{name}")):
            config = ("config", "--file", self._main.shared / "config", "--replace-all")
            self._shadow.outside(*config, f"branch.{name}.{key}", value)
        return f"{remote}/{name}"

    def _free_folder(self, name: str, taken: Collection[Path]) -> Path:
        stem, used = safe_name(name.replace("/", "-")), [*taken, *(e.top for e in self._linked())]
        tops = (self._folder / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
        free = (top for top in tops if not any(each.is_relative_to(top) for each in used))
        return next(top for top in free if not os.path.lexists(top))

    def _finished(self, checkout: Repository) -> Worktree:
        """Git points a new worktree at the shadow, and its branch may lack the subfolder."""
        pointer, text = checkout.top / ".git", f"gitdir: {checkout.own}\n"
        if text_of(pointer) != text:
            pointer.unlink(missing_ok=True)
            with pointer.open("xb") as file:
                file.write(os.fsencode(text))
        worktree = self._described(checkout)
        try:
            with opened(worktree.top, self._subfolder.parts, create=True):
                return worktree
        except OSError:
            raise GitError(f"On {worktree.name}, {self._subfolder} is not a folder.") from None

    # Removing one

    def _only_there(self, checkout: Repository) -> dict[str, list[str]]:
        top = checkout.top
        entries = changes.status(self._shadow, "-unormal", "--ignored=matching", of=checkout)
        unwatched, submodules = [], []
        for line in self._shadow.git("ls-files", "-vsz", of=checkout).split("\0")[:-1]:
            facts, _, path = line.partition("\t")
            if facts.split()[1] == changes.SUBMODULE and any((top / path).glob("*")):
                submodules.append(path)
            elif not facts.startswith("H") and os.path.lexists(top / path):
                unwatched.append(path)
        ignored = (each.path for each in entries if each.ignored)
        return {
            "work that is not committed": [each.path for each in entries if not each.ignored],
            "ignored files that may matter": [e for e in ignored if not _is_disposable(top, e)],
            "files that git was told not to watch": unwatched,
            "submodules, which may hold work": submodules
            or [each.name for each in checkout.own.glob("modules/*")],
        }

    def _require_merged(self, checkout: Repository, *, even_on_a_branch: bool) -> None:
        branch, head = branch_of(self._shadow, checkout), self._commit("HEAD", _headless(checkout))
        if not head or (branch and not even_on_a_branch):
            return
        others = (*([f"--exclude={branch}"] if branch else []), "--branches", "--remotes", "--tags")
        if number := int(self._shadow.git("rev-list", "--count", head, "--not", *others, "--")):
            commits = "1 commit that is" if number == 1 else f"{number:,} commits that are"
            raise GitError(f"It has {commits} neither merged nor pushed.")

    def _delete(self, checkout: Repository) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(checkout.top)
        shutil.rmtree(checkout.own)


def _headless(checkout: Repository) -> Repository:
    """For what needs no files, which may be gone."""
    return Repository(checkout.own, checkout.own, checkout.shared)


def _is_whole(checkout: Repository) -> bool:
    """Not deleted by hand, and not cut off while git made it."""
    cut_off = text_of(checkout.own / "locked").strip() == "initializing"
    return checkout.top.is_dir() and not (cut_off and not (checkout.own / "index").exists())


def _is_disposable(top: Path, path: str) -> bool:
    parts = Path(path).parts
    tagged = (top.joinpath(*parts[: n + 1], _CACHE_TAG).exists() for n in range(len(parts)))
    return bool(_DISPOSABLE & {*parts}) or path.endswith((".pyc", ".egg-info/")) or any(tagged)
