"""Computes the uncommitted changes of a checkout, with a patch.

Git only lists the changed files. This module copies both versions of each into a scratch folder,
following no link and masking secrets, and compares the copies. That bounds the cost, and the
repository is only read.
"""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path

from ...utils import limits, secrets
from ..policy import Policy
from ..repositories import Repository
from ..safe_paths import open_folder, open_regular_file
from .isolated import IsolatedGit, is_on
from .types import ChangedFile, CheckoutChanges

SUBMODULE = "160000"
_ABSENT = "000000"


@dataclass(frozen=True, slots=True)
class StatusEntry:
    """One path in the output of `git status`."""

    path: str
    mode: str = _ABSENT  # The mode and blob are those of the last commit.
    blob: str = ""
    is_folder: bool = False  # It is a submodule or a nested repository.
    ignored: bool = False


def status(
    git: IsolatedGit, *options: str | Path, checkout: Repository | None = None
) -> list[StatusEntry]:
    """Run `git status` with these options, and parse its output."""
    arguments = ("status", "--porcelain=v2", "-z", "--no-renames", "--ignore-submodules=dirty")
    entries: dict[str, StatusEntry] = {}
    for record in git.run(*arguments, *options, checkout=checkout).split("\0"):
        if record.startswith("1 "):
            _, _, kind, mode, _, _, blob, _, path = record.split(" ", 8)
            entries[path] = StatusEntry(path, mode, blob, kind.startswith("S"))
        elif record.startswith("u "):  # In a conflict, "our" side counts as the last commit.
            _, _, kind, _, mode, _, _, _, blob, _, path = record.split(" ", 10)
            entries[path] = StatusEntry(path, mode, blob, kind.startswith("S"))
        elif record.startswith(("? ", "! ")):
            entry = StatusEntry(
                record[2:], is_folder=record.endswith("/"), ignored=record.startswith("!")
            )
            entries.setdefault(entry.path, entry)
    return [*entries.values()]


def times(git: IsolatedGit) -> list[float]:
    """Return the time at which each uncommitted file was last changed."""
    found = []
    for entry in status(git, "-uall")[: limits.DIFF_FILES]:
        with suppress(OSError):
            found.append((git.repository.top / entry.path).lstat().st_ctime)
    return found


def read(git: IsolatedGit, workspace: Path, policy: Policy) -> CheckoutChanges:
    """Return the uncommitted changes under `workspace`, leaving out hidden files."""
    top = git.repository.top
    entries = status(git, "-uall", "--", workspace.relative_to(top))
    tracked = status(git, "-uno") if workspace != top else []
    elsewhere = sum(not (top / entry.path).is_relative_to(workspace) for entry in tracked)
    # This cheap check also keeps hidden files out of the count. `_may_show` does the full one.
    hidden = tuple(f"{path}/" for path in policy.hidden)
    entries = [entry for entry in entries if not f"{top}/{entry.path}/".startswith(hidden)]
    visible = (entry for entry in entries if _may_show(top, entry.path, policy))
    chosen = [*islice(visible, limits.DIFF_FILES)]
    more = len(entries) - entries.index(chosen[-1]) - 1 if len(chosen) == limits.DIFF_FILES else 0
    notes = dict.fromkeys((entry.path for entry in chosen), ()) | _copy_sides(git, chosen)
    files, patch = compare_copies(partial(git.run_without_repository, ok=(0, 1)), notes)
    return CheckoutChanges(files, patch, more, elsewhere)


def compare_copies(
    run_git: Callable[..., str], notes: Mapping[str, tuple[str, ...]]
) -> tuple[tuple[ChangedFile, ...], str]:
    """Compare the folders `a` and `b`, and return the changed files and the patch.

    `notes` has every path to list, and says why any of them has no copies.
    """
    compare = ("diff", "--no-index", "--no-prefix", "--find-renames")
    counts = run_git(*compare, "--numstat", "-z", "a", "b")
    files = {path: ChangedFile(path, notes=notes[path]) for path in notes}
    for old, file in _parse_numstat(counts):
        files.pop(old, None)
        files[file.path] = file
    shown = (_masked(file) for _, file in sorted(files.items()))
    return tuple(shown), secrets.scrub(run_git(*compare, "a", "b"))


def _may_show(top: Path, path: str, policy: Policy) -> bool:
    """Return whether a listed path may be shown. The agent can put any path in the index."""
    if path.startswith("/") or ".." in path.split("/"):
        return False
    file = top / path  # For a link, only the target's name is shown.
    return not policy.hides(file.parent if os.path.islink(file) else file)  # noqa: PTH114


def _copy_sides(git: IsolatedGit, entries: list[StatusEntry]) -> dict[str, tuple[str, ...]]:
    """Copy each file's committed version into `a/` and its current version into `b/`.

    Return notes that say why a file was left out, by path.
    """
    old, new = git.folder / "a", git.folder / "b"
    old.mkdir()
    new.mkdir()
    blobs = [entry.blob for entry in entries if entry.mode not in (_ABSENT, SUBMODULE)]
    request = "".join(f"{blob}\n" for blob in blobs).encode()
    found = git.run("cat-file", "--batch-check=%(objectsize)", stdin_data=request).splitlines()
    sizes = {blob: int(size) for blob, size in zip(blobs, found, strict=True) if size.isdigit()}
    bytes_left, index = limits.DIFF_BYTES, ""
    notes: dict[str, tuple[str, ...]] = {}
    new_files = []
    for entry in entries:
        is_new = ("new",) if entry.mode == _ABSENT else ()
        if entry.is_folder or entry.mode == SUBMODULE:
            notes[entry.path] = (*is_new, "repository")
            continue
        max_bytes = min(bytes_left, limits.DIFF_FILE_BYTES)
        try:
            content, mode = _working_content(git.repository.top, Path(entry.path), max_bytes + 1)
            size = 0 if is_new else sizes[entry.blob]
        except (OSError, ValueError, KeyError):
            notes[entry.path] = (*is_new, "cannot be read")
            continue
        if max(size, len(content or b"")) > max_bytes:
            notes[entry.path] = (*is_new, "too large to compare")
            continue
        bytes_left -= max(size, len(content or b""))
        index += "" if is_new else f"{entry.mode} {entry.blob}\t{entry.path}\0"
        if content is not None:
            (new / entry.path).parent.mkdir(parents=True, exist_ok=True)
            (new / entry.path).write_bytes(content)
            (new / entry.path).chmod(mode)
            new_files += [entry.path] if is_new else []
    scratch = git.folder / "index"
    git.run("update-index", "-z", "--index-info", stdin_data=os.fsencode(index), index=scratch)
    links_as_text = ("-c", "core.symlinks=false")
    git.run(*links_as_text, "checkout-index", "--all", f"--prefix={old}/", index=scratch)
    _normalize_line_ends(git, scratch, new_files)
    for copy in filter(Path.is_file, (*old.rglob("*"), *new.rglob("*"))):
        copy.write_bytes(secrets.scrub_bytes(copy.read_bytes()))
    return notes


def _normalize_line_ends(git: IsolatedGit, index: Path, new_files: list[str]) -> None:
    """Give both copies the line endings that git stores. `index` lists the old versions."""
    listed = git.run("ls-files", "--eol", "-z", index=index)
    if new_files:
        listed += git.run("ls-files", "--eol", "-z", "--others", "--", *new_files, index=index)
    for record in listed.split("\0")[:-1]:
        info, _, path = record.partition("\t")
        stored, working, attribute, *_ = info.split()
        if attribute == "attr/" and is_on(git.effective.get("core.autocrlf")):
            attribute = "attr/text=auto"
        # With `auto`, git leaves a file alone if it is binary, or was committed with CRLF.
        is_left_alone = working == "w/-text" or stored in ("i/crlf", "i/mixed")
        converts = attribute == "attr/text" or (attribute == "attr/text=auto" and not is_left_alone)
        for side, is_converted in (("a", stored == "i/lf"), ("b", converts)):
            if is_converted and (copy := git.folder / side / path).is_file():
                copy.write_bytes(copy.read_bytes().replace(b"\r\n", b"\n"))


def _working_content(top: Path, path: Path, max_bytes: int) -> tuple[bytes | None, int]:
    """Return a file's content and mode in the working tree.

    The content of a deleted file is None, and that of a link is its target.
    """
    with (
        suppress(FileNotFoundError, NotADirectoryError),
        open_folder(top, path.parts[:-1]) as folder,
    ):
        mode = os.lstat(path.name, dir_fd=folder).st_mode
        if stat.S_ISLNK(mode):
            return os.fsencode(os.readlink(path.name, dir_fd=folder)), 0o644
        if not stat.S_ISDIR(mode):
            with open_regular_file(top, path) as file:
                return file.read(max_bytes), 0o755 if mode & stat.S_IXUSR else 0o644
    return None, 0


def _parse_numstat(numstat: str) -> Iterator[tuple[str, ChangedFile]]:
    """Yield the old path and the line counts of each file in `git diff --numstat -z`."""
    fields = numstat.split("\0")[:-1]
    for counts, old, new in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        notes: tuple[str, ...] = ()
        if old == os.devnull:
            old, notes = new, ("new",)
        elif new == os.devnull:
            new, notes = old, ("deleted",)
        elif old[2:] != new[2:]:
            notes = (f"was {old[2:]}",)
        added, removed = counts.split()
        if added == "-":
            yield old[2:], ChangedFile(new[2:], notes=(*notes, "binary"))
        else:
            yield old[2:], ChangedFile(new[2:], int(added), int(removed), notes)


def _masked(file: ChangedFile) -> ChangedFile:
    return replace(file, path=secrets.scrub(file.path), notes=(*map(secrets.scrub, file.notes),))
