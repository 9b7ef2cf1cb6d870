"""Changes paths in a workspace from one recorded version to another.

This runs outside the sandbox, on a tree that the agent can rearrange at any time. So every path is
opened one folder at a time with no link followed, and a file is replaced, never written into. A
restore that was cut off can be run again.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

from ...utils import limits
from .. import repositories
from ..policy import Policy
from ..safe_paths import open_folder, open_regular_file
from .objects import Objects, digest_of
from .scan import PARTIAL_FILE, protected_paths
from .types import Change, Reason, Version

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT)


def protection_check(policy: Policy, workspace: Path) -> Callable[[str], bool]:
    """Return a function that says whether the sandbox now keeps commands away from a path."""
    fixed = {workspace / path for path in protected_paths(policy, workspace)}
    git_files = cache(lambda found: {*found.folders, *found.config_in_checkout()})

    @cache
    def protected_around(folder: Path) -> set[Path]:
        outer = fixed if folder == folder.parent else protected_around(folder.parent)
        found = repositories.find_at(folder)
        inner = git_files(found) if found else ()
        return outer.union(path for path in inner if workspace in path.parents)

    def is_protected(path: str) -> bool:
        file = workspace / path
        return not protected_around(file.parent).isdisjoint((file, *file.parents))

    return is_protected


def restore(
    workspace: Path, changes: Mapping[str, Change], objects: Objects, policy: Policy
) -> dict[str, Reason]:
    """Give each path that is in its `before` version its `after` version.

    Return the paths that were left as they are. Raises `OSError` if the disk is full.
    """
    is_protected = protection_check(policy, workspace)
    left = {path: Reason.PROTECTED for path in changes if is_protected(path)}
    outermost_first = sorted(changes, key=lambda path: path.split("/"))
    for action, paths in (
        (_remove, outermost_first[::-1]),
        (partial(_write, objects=objects), outermost_first),
        (_set_folder_mode, outermost_first[::-1]),
    ):
        for path in (path for path in paths if path not in left):
            try:
                if not action(workspace, Path(path), changes[path]):
                    left[path] = Reason.CHANGED_SINCE
            except OSError as error:
                if error.errno in _DISK_IS_FULL:
                    raise
                is_in_the_way = error.errno in (errno.ENOTEMPTY, errno.ENOTDIR, errno.ELOOP)
                left[path] = Reason.CHANGED_SINCE if is_in_the_way else Reason.FAILED
    return left


def _must_remove(change: Change) -> bool:
    """Return whether the old version has to go first, because the new one cannot replace it."""
    before, after = change
    return before is not None and (after is None or before.is_folder != after.is_folder)


def _remove(workspace: Path, path: Path, change: Change) -> bool:
    if not _must_remove(change):
        return True
    current = _current_version(workspace, path)
    if current is None or _is_same(current, change.after):
        return True
    if not _is_same(current, change.before):
        return False
    with _writable_parent(workspace, path) as folder:
        (os.rmdir if current.is_folder else os.unlink)(path.name, dir_fd=folder)
    return True


def _write(workspace: Path, path: Path, change: Change, objects: Objects) -> bool:
    if not (wanted := change.after):
        return True
    expected = None if _must_remove(change) else change.before
    if _is_same(current := _current_version(workspace, path), wanted):
        return True
    if not _is_same(current, expected):
        return False
    with _writable_parent(workspace, path) as folder:
        if wanted.is_folder:
            os.mkdir(path.name, 0o700, dir_fd=folder)
            return True
        try:
            _write_partial_file(folder, wanted, objects)
            if _current_version(workspace, path) != current:  # Writing a large file takes a while.
                return False
            os.replace(PARTIAL_FILE, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _remove_partial_file(folder)
    return True


def _write_partial_file(folder: int, version: Version, objects: Objects) -> None:
    _remove_partial_file(folder)  # A kill may have left one.
    if stat.S_ISLNK(version.mode):
        os.symlink(version.content, PARTIAL_FILE, dir_fd=folder)
        return
    descriptor = os.open(PARTIAL_FILE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as file:
        file.write(objects.read(version.content))
        file.flush()
        os.fchmod(descriptor, stat.S_IMODE(version.mode))


def _remove_partial_file(folder: int) -> None:
    with suppress(FileNotFoundError):
        os.unlink(PARTIAL_FILE, dir_fd=folder)


def _set_folder_mode(workspace: Path, path: Path, change: Change) -> bool:
    before, after = change
    if not (after and after.is_folder):
        return True
    with open_folder(workspace, path.parts) as folder:
        mode = os.fstat(folder).st_mode
        if before and before.is_folder and mode not in (before.mode, after.mode):
            return False
        os.fchmod(folder, stat.S_IMODE(after.mode))
    return True


def _is_same(one: Version | None, other: Version | None) -> bool:
    """Compare two versions. Any two folders count as the same, since their modes are set last."""
    return one == other or bool(one and other and one.is_folder and other.is_folder)


def _current_version(workspace: Path, path: Path) -> Version | None:
    try:
        with open_folder(workspace, path.parts[:-1]) as folder:
            mode = os.lstat(path.name, dir_fd=folder).st_mode
            if stat.S_ISLNK(mode):
                return Version(stat.S_IFLNK, os.readlink(path.name, dir_fd=folder))
        if not stat.S_ISREG(mode):
            return Version(mode, "")
        with open_regular_file(workspace, path) as file:
            return Version(mode, digest_of(file.read(limits.CHECKPOINT_FILE_BYTES + 1)))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError as error:  # It has just become a pipe or a device.
        raise OSError(str(error)) from error


@contextmanager
def _writable_parent(workspace: Path, path: Path) -> Iterator[int]:
    """Open a path's folder, creating it if need be. A read-only one is writable for the block."""
    with open_folder(workspace, path.parts[:-1], create=True) as folder:
        mode = stat.S_IMODE(os.fstat(folder).st_mode)
        if is_read_only := not mode & stat.S_IWUSR:
            os.fchmod(folder, mode | stat.S_IWUSR)
        try:
            yield folder
        finally:
            if is_read_only:
                os.fchmod(folder, mode)
