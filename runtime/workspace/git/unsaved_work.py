"""Finds the work that would be lost if a worktree were removed.

Work lies in two places: the worktree's folder, and git's record of it in `.git/worktrees`. The
record holds the index, the reflog, the state of a paused rebase and the submodules' repositories,
so it matters even after the folder was deleted by hand.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from .. import attachment_files
from ..repositories import Repository
from ..safe_paths import ATTACHMENTS
from . import changes
from .isolated import IsolatedGit, without_files
from .types import GitError

KEPT_REFS = "refs/lastword/kept"
# Ignored files that a tool makes again. Any other ignored file may be precious.
_DISPOSABLE = {"node_modules", ".venv", "__pycache__", ".tox", ".DS_Store"}
_CACHE_TAG = "CACHEDIR.TAG"  # pytest, mypy, ruff, uv and Cargo mark their folders with it
_MAX_NAMED = 3  # A refusal names at most this many files.
# The file or ref by which git knows that an operation is paused, and the operation's name.
_PAUSED = {
    "rebase-apply/applying": "git am",
    "rebase-apply": "rebase",
    "rebase-merge": "rebase",
    "MERGE_HEAD": "merge",
    "MERGE_AUTOSTASH": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
    "BISECT_START": "bisect",
}


def require_no_work(git: IsolatedGit, checkout: Repository, *, has_files: bool) -> None:
    """Raise `GitError`, with the reason, if the worktree holds work that is in no commit."""
    for marker, operation in _PAUSED.items():
        is_ref = marker.isupper() and git.resolve_commit(marker, without_files(checkout))
        if is_ref or (checkout.git_dir / marker).exists():
            raise GitError(f"It has an unfinished {operation}. Finish or abort that first.")
    found = _work_in_folder(git, checkout) if has_files else _work_in_git_dir(git, checkout)
    for what, paths in found.items():
        if paths:
            more = f" and {len(paths) - _MAX_NAMED:,} more" if paths[_MAX_NAMED:] else ""
            raise GitError(f"It has {what}: {', '.join(paths[:_MAX_NAMED])}{more}.")


def keep_stray_commits(git: IsolatedGit, checkout: Repository) -> list[str]:
    """Create and return refs for the commits that only this worktree's reflog or refs reach.

    Refusing the removal would not do, since an ordinary interactive rebase leaves such commits.
    """
    everything = ("--single-worktree", "--all", "--reflog")
    main = Repository(checkout.common_dir, checkout.common_dir, checkout.common_dir)
    staying = git.run("rev-list", "--no-walk", *everything, checkout=main).split()
    # `--reflog` does not follow the shadow's link to the branches' reflogs.
    staying += git.run("rev-list", "--walk-reflogs", "--branches", checkout=main).split()
    wanted = [*filter(None, [git.resolve_commit("ORIG_HEAD", without_files(checkout))])]
    wanted += (f"^{commit}" for commit in set(staying))
    listed = git.run(
        *("rev-list", "--parents", *everything, "--stdin"),
        checkout=without_files(checkout),
        stdin_data="".join(f"{line}\n" for line in wanted).encode(),
    )
    strays = [line.split() for line in listed.splitlines()]
    parents = {parent for _, *its_parents in strays for parent in its_parents}
    refs = {f"{KEPT_REFS}/{commit[:12]}": commit for commit, *_ in strays if commit not in parents}
    updates = "".join(f"update {ref} {commit}\n" for ref, commit in refs.items())
    git.run("update-ref", "--stdin", checkout=main, stdin_data=updates.encode())
    return [*refs]


def _work_in_folder(git: IsolatedGit, checkout: Repository) -> dict[str, list[str]]:
    """Return the paths in a worktree's folder that may hold work, by kind of work."""
    top = checkout.top
    entries = changes.status(git, "-unormal", "--ignored=matching", checkout=checkout)
    unwatched, submodules = [], []
    for line in git.run("ls-files", "-vsz", checkout=checkout).split("\0")[:-1]:
        info, _, path = line.partition("\t")
        if info.split()[1] == changes.SUBMODULE and any((top / path).glob("*")):
            submodules.append(path)
        elif not info.startswith("H") and os.path.lexists(top / path):
            unwatched.append(path)
    ignored: list[str] = []
    attachments: list[str] = []
    for path in (entry.path for entry in entries if entry.ignored):
        if ATTACHMENTS[0] in Path(path).parts:
            attachments += (str(file.relative_to(top)) for file in _edited_attachments(top / path))
        elif not _is_disposable(top, path):
            ignored.append(path)
    return {
        "work that is not committed": [entry.path for entry in entries if not entry.ignored],
        "ignored files that may matter": ignored,
        "attachments that may have been edited": attachments,
        "files that git was told not to watch": unwatched,
        "submodules, which may hold work": submodules or _submodule_repositories(checkout),
    }


def _work_in_git_dir(git: IsolatedGit, checkout: Repository) -> dict[str, list[str]]:
    """Return the work that git still holds for a worktree whose folder is gone, by kind."""
    staged = ""
    if (checkout.git_dir / "index").exists():
        arguments = ("diff", "--cached", "--name-only", "--no-renames", "-z")
        staged = git.run(*arguments, checkout=without_files(checkout))
    return {
        "staged work that is not committed": staged.split("\0")[:-1],
        "submodules, which may hold work": _submodule_repositories(checkout),
    }


def _submodule_repositories(checkout: Repository) -> list[str]:
    return [folder.name for folder in checkout.git_dir.glob("modules/*")]


def _edited_attachments(path: Path) -> Iterator[Path]:
    """Yield the files at or under this path that are not attachments as they were received."""
    if path.is_dir() and not path.is_symlink():
        for child in sorted(path.iterdir()):
            yield from _edited_attachments(child)
    elif not (path.match(str(attachment_files.GITIGNORE)) or attachment_files.is_unedited(path)):
        yield path


def _is_disposable(top: Path, path: str) -> bool:
    """Return whether an ignored path is a cache or a build product that a tool can recreate."""
    parts = Path(path).parts
    tagged = (top.joinpath(*parts[: n + 1], _CACHE_TAG).exists() for n in range(len(parts)))
    return bool(_DISPOSABLE & {*parts}) or path.endswith((".pyc", ".egg-info/")) or any(tagged)
