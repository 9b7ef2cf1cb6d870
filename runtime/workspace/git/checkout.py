"""Checks out the files of a new worktree, and reports content that isolated git cannot provide."""

import os
from contextlib import suppress
from pathlib import Path

from ..repositories import Repository
from ..safe_paths import open_regular_file
from .changes import SUBMODULE
from .isolated import IsolatedGit, is_on
from .types import MissingContent

_PATTERNS = Path("info", "sparse-checkout")
_SPARSE_SETTINGS = ("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse")
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def sparse_patterns(git: IsolatedGit) -> bytes | None:
    """Return the checkout's sparse-checkout patterns, or None if it is not sparse."""
    if is_on(git.effective.get("core.sparsecheckout")):
        with (
            suppress(FileNotFoundError),
            open_regular_file(git.repository.git_dir, _PATTERNS) as file,
        ):
            return file.read()
    return None


def populate(git: IsolatedGit, checkout: Repository) -> None:
    """Check out a worktree's files into the empty folder `checkout.top`.

    A worktree that has an index gets the files of that index, so that staged work comes back.
    """
    # An earlier attempt may have been killed.
    (checkout.git_dir / "index.lock").unlink(missing_ok=True)
    if (checkout.git_dir / "index").exists():
        git.run("checkout-index", "--all", "--index", checkout=checkout)
    else:
        git.run(*_copy_sparseness(git, checkout), "read-tree", "-mu", "HEAD", checkout=checkout)


def missing_content(git: IsolatedGit, checkout: Repository, *, is_new: bool) -> MissingContent:
    """Return the submodules, LFS files and filters that this worktree was left without."""
    submodules, files = [], []
    for line in git.run("ls-files", "-tsz", checkout=checkout).split("\0")[:-1]:
        info, _, path = line.partition("\t")
        tag, mode, *_ = info.split()
        if tag == "S":  # The sparse patterns leave this file out.
            continue
        if mode != SUBMODULE:
            files.append(path)
        elif not os.path.lexists(checkout.top / path / ".git"):
            submodules.append(path)
    request = os.fsencode("".join(f"{path}\0" for path in files))
    arguments = ("check-attr", "--stdin", "-z", "filter")
    fields = git.run(*arguments, checkout=checkout, stdin_data=request).split("\0")[:-1]
    pointers, filters = 0, set()
    for path, name in zip(fields[::3], fields[2::3], strict=True):
        if name == "lfs":
            pointers += _is_lfs_pointer(checkout.top, path)
        elif is_new and any(f"filter.{name}.{k}" in git.effective for k in ("smudge", "process")):
            filters.add(name)
    return MissingContent(tuple(submodules), pointers, tuple(sorted(filters)))


def _copy_sparseness(git: IsolatedGit, checkout: Repository) -> list[str]:
    """Copy the main checkout's sparse settings to a worktree, and return them as git options."""
    if (patterns := sparse_patterns(git)) is None:
        return []
    (checkout.git_dir / _PATTERNS).parent.mkdir(exist_ok=True)
    (checkout.git_dir / _PATTERNS).write_bytes(patterns)
    options = []
    for key in _SPARSE_SETTINGS:
        value = "true" if is_on(git.effective.get(key)) else "false"
        options += ["-c", f"{key}={value}"]
        if is_on(git.settings.get("extensions.worktreeconfig")):
            git.run_without_repository(
                "config", "--file", checkout.git_dir / "config.worktree", key, value
            )
    return options


def _is_lfs_pointer(top: Path, path: str) -> bool:
    with suppress(OSError, ValueError), open_regular_file(top, Path(path)) as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False
