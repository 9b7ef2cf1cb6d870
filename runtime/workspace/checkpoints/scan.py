"""Scans a workspace, copies the files that have changed, and compares two scans.

A scan reads only the files whose status differs from that in the previous scan. It follows no link
and converts nothing, so git's attributes and filters have no effect on it. Git is asked what it
ignores only when a new name appears, or when its rules may have changed.
"""

import errno
import os
import shutil
import stat
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...utils import limits
from .. import placeholders, repositories
from ..policy import Policy
from ..repositories import Repository
from ..safe_paths import ATTACHMENTS, is_real, lineage, open_folder, open_regular_file
from . import git_facts
from .git_facts import GitFacts
from .objects import Objects
from .types import Change, CheckpointError, Observation, Reason, Version

GIT_STATE = "\0git"  # the path under which a change to any repository's state is observed
PARTIAL_FILE = ".lastword-restoring"  # a restore writes each file under this name first
_PROTECTED_NAMES = {".git", ATTACHMENTS[0]}
_IGNORED_OUTSIDE_GIT = {"node_modules", ".venv", "__pycache__"}
_REPLACED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL)
_MAX_DEPTH = 100
_TICK_S = 0.02  # A file's times lag behind the clock by less than this,
_COARSE_TICK_S = 2  # or than this if the file system keeps only whole seconds.
_READ_AGAIN = -1  # a stamp that matches no file, since no hash has this value

# A stamp, which is a hash of the file's status, and then the fields of a `Version`. This is a plain
# tuple, because a snapshot may hold 200,000 of them.
Entry = tuple[int, int, str]


class TooLarge(CheckpointError):
    """The workspace is past a limit."""


class Interrupted(Exception):
    """The caller was cancelled, as in a shutdown. The next scan does the work."""


@dataclass
class Snapshot:
    """The result of a scan. A folder's key is its path with a final slash, or "" for the top."""

    began_at: float = 0
    folders: dict[str, dict[str, Entry]] = field(default_factory=dict)
    # A hash of the ignore rules by which each folder's names were judged.
    rules: dict[str, int] = field(default_factory=dict)
    # The stamp and the state of each repository, by its top folder.
    repositories: dict[str, tuple[int, str]] = field(default_factory=dict)

    def digests(self) -> Iterator[str]:
        for entries in self.folders.values():
            yield from (content for _, mode, content in entries.values() if stat.S_ISREG(mode))


def protected_paths(policy: Policy, workspace: Path) -> set[str]:
    """Return the paths in a workspace that are neither copied nor restored."""
    paths = (*policy.hidden, *policy.read_only, *policy.credentials)
    paths += (policy.branches, policy.temp, policy.cache)
    if policy.user_home.is_relative_to(workspace):  # Any program may keep a token in these.
        paths += (*policy.user_home.glob(".*"), policy.user_home / "Library")
    return {str(path.relative_to(workspace)) for path in paths if workspace in lineage(path)[1:]}


class Scan:
    """One pass over a workspace.

    A name that the previous scan knew stays ignored or not, unless `new_rules` is set. Otherwise a
    turn that edits `.gitignore` would seem to create or delete files.
    """

    def __init__(
        self,
        workspace: Path,
        previous: Snapshot,
        objects: Objects,
        policy: Policy,
        git: GitFacts,
        stopping: threading.Event,
        *,
        new_rules: bool,
    ) -> None:
        self._workspace = workspace
        self._previous = previous
        self._objects = objects
        self._policy = policy
        self._git = git
        self._stopping = stopping
        self._new_rules = new_rules
        self._protected = protected_paths(policy, workspace)
        self._snapshot = Snapshot(time.time())
        self._ignored: dict[Repository, tuple[float, set[str]]] = {}  # with when git was asked
        self._to_copy: list[tuple[str, str, int]] = []  # the folder, name and size of each file
        self._changed_at: dict[str, float] = {}
        self._written_by: dict[str, float] = {}  # of each file that was copied
        self._count = self._bytes = 0

    def run(self) -> Snapshot:
        """Return the new snapshot. Raises `CheckpointError` or `OSError`."""
        if not is_real(self._workspace):
            raise CheckpointError(f"{self._workspace} is missing, or has become a link.")
        repository = self._policy.enclosing_repository(self._workspace)
        rules = self._note_repository(repository) if repository else 0
        self._walk(os.open(self._workspace, os.O_DIRECTORY | os.O_NOFOLLOW), "", repository, rules)
        needed = sum(size for _, _, size in self._to_copy)
        if needed and needed > shutil.disk_usage(self._objects.folder).free / 2:
            raise CheckpointError("The disk is nearly full.")
        for folder, name, _ in self._to_copy:
            self._check_stopping()
            self._copy(folder, name)
        return self._snapshot

    def observations(self) -> Iterator[Observation]:
        """Yield what has changed since the previous scan. Call this after `run`."""
        since, now = self._previous.began_at, time.time()
        changes = dict(self._compare(""))
        old_contents = self._old_contents(changes)
        for path, change in changes.items():
            # A deletion leaves no time, and a file in a renamed folder keeps its old one.
            at = self._changed_at.get(path, 0)
            tick = _tick(at)
            if since - tick <= at <= now:
                span = (max(at, since), min(at + tick, now))
            else:
                span = (since, now)
            yield Observation(path, change, *span, old_contents.get(path))
        before = self._previous.repositories
        for top, (_, state) in self._snapshot.repositories.items():
            if top not in before or before[top][1] != state:
                yield Observation(GIT_STATE, Change(None, None), since, now)

    def _old_contents(self, changes: dict[str, Change]) -> dict[str, float]:
        """Return when each file was written that is older than the previous scan, but new to it.

        A move keeps a file's time, so such a file may have come from a place that has no copy.
        """
        since = self._previous.began_at
        old = {
            path: after.content
            for path, (_, after) in changes.items()
            if after and self._written_by.get(path, since) < since
        }
        stored = set(self._previous.digests()) if old else set()
        return {path: self._written_by[path] for path in old if old[path] not in stored}

    def _walk(
        self, descriptor: int, folder: str, repository: Repository | None, rules: int
    ) -> None:
        """Record an open folder and all that is under it, and close it."""
        try:
            listing = _list(descriptor)
            for name in placeholders.among(listing, descriptor, folder):
                del listing[name]
            if folder and ".git" in listing:
                repository = repositories.find_at(self._workspace / folder) or repository
                rules = self._note_repository(repository) if repository else rules
            if gitignore := listing.get(".gitignore"):
                rules = hash((rules, _stamp(gitignore)))
            for name in self._record(folder, listing, repository, rules):
                try:
                    inner = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=descriptor)
                    self._walk(inner, f"{folder}{name}/", repository, rules)
                except OSError as error:
                    self._record_failure(folder, name, error)
        finally:
            os.close(descriptor)

    def _record(
        self,
        folder: str,
        listing: dict[str, os.stat_result],
        repository: Repository | None,
        rules: int,
    ) -> list[str]:
        """Record the entries of one folder, and return the subfolders that must be scanned."""
        known = self._previous.folders.get(folder, {})
        old_rules = self._previous.rules.get(folder, rules)
        judge_again = self._new_rules and old_rules != rules
        self._snapshot.rules[folder] = rules if judge_again else old_rules
        entries = self._snapshot.folders[folder] = {}
        subfolders, size = [], 0
        for name, status in listing.items():
            entry = known.get(name)
            if not entry or entry[0] != _stamp(status) or judge_again:
                entry = self._examine(folder, name, status, entry, repository, judge_again)
            entries[name] = entry
            if stat.S_ISDIR(entry[1]):
                subfolders.append(name)
            elif entry[1]:
                size += status.st_size
        self._count, self._bytes = self._count + len(entries), self._bytes + size
        if self._count > limits.CHECKPOINT_FILES or self._bytes > limits.CHECKPOINT_BYTES:
            raise TooLarge(
                f"The workspace holds over {limits.CHECKPOINT_FILES:,} files or "
                f"{limits.CHECKPOINT_BYTES / 1e9:g} GB that git does not ignore."
            )
        self._check_stopping()
        return subfolders

    def _examine(
        self,
        folder: str,
        name: str,
        status: os.stat_result,
        known: Entry | None,
        repository: Repository | None,
        judge_again: bool,
    ) -> Entry:
        """Return the entry for a path that is new, or may have changed."""
        path, mode = folder + name, status.st_mode
        if name.lower() in _PROTECTED_NAMES or name == PARTIAL_FILE or path in self._protected:
            return (0, 0, Reason.PROTECTED.value)
        if known and not judge_again:
            is_ignored = known[1:] == (0, Reason.IGNORED)
        else:
            is_ignored = self._is_ignored(folder, name, status, repository)
        if stat.S_ISDIR(mode):
            if is_ignored or folder.count("/") >= _MAX_DEPTH:
                return (0, 0, (Reason.IGNORED if is_ignored else Reason.UNREADABLE).value)
            return (0, mode, "")
        stamp = _stamp(status)
        self._changed_at[path] = status.st_ctime
        if is_ignored:
            return (stamp, 0, Reason.IGNORED.value)
        if known and known[0] == stamp and known[1]:
            return known
        if stat.S_ISLNK(mode):
            self._to_copy.append((folder, name, 0))
            return (_READ_AGAIN, stat.S_IFLNK, "")
        if not stat.S_ISREG(mode):
            return (0, 0, Reason.UNREADABLE.value)
        if status.st_size > limits.CHECKPOINT_FILE_BYTES:
            return (stamp, 0, Reason.TOO_LARGE.value)
        self._to_copy.append((folder, name, status.st_size))
        return (stamp, mode, "")

    def _is_ignored(
        self, folder: str, name: str, status: os.stat_result, repository: Repository | None
    ) -> bool:
        if not repository:
            return name in _IGNORED_OUTSIDE_GIT
        if repository not in self._ignored:
            under = max(repository.top, self._workspace, key=lambda path: len(path.parts))
            self._ignored[repository] = (time.time(), self._git.ignored(repository, under))
        asked_at, ignored = self._ignored[repository]
        if status.st_ctime > asked_at - _TICK_S:  # Git may not have seen it, so ask again later.
            self._snapshot.rules[folder] = _READ_AGAIN
        return f"{self._workspace}/{folder}{name}" in ignored

    def _note_repository(self, repository: Repository) -> int:
        """Record a repository's state, and return its stamp."""
        top, stamp = str(repository.top), git_facts.stamp(repository)
        known = self._previous.repositories.get(top)
        is_same = known and known[0] == stamp
        self._snapshot.repositories[top] = (
            known if known and is_same else (stamp, self._git.state(repository))
        )
        return stamp

    def _copy(self, folder: str, name: str) -> None:
        entries, read_at = self._snapshot.folders[folder], time.time()
        try:
            if stat.S_ISLNK(entries[name][1]):
                with open_folder(self._workspace, Path(folder).parts) as parent:
                    entries[name] = (_READ_AGAIN, stat.S_IFLNK, os.readlink(name, dir_fd=parent))
                return
            with open_regular_file(self._workspace, Path(folder + name)) as file:
                before = os.fstat(file.fileno())
                content = file.read(min(before.st_size, limits.CHECKPOINT_FILE_BYTES) + 1)
                status = os.fstat(file.fileno())
        except (OSError, ValueError) as error:
            self._record_failure(folder, name, error)
            return
        self._changed_at[folder + name] = status.st_ctime
        self._written_by[folder + name] = status.st_mtime + _tick(status.st_mtime)
        # A second write within the same tick of the clock would leave the status as it is.
        is_settled = status.st_ctime < read_at - _tick(status.st_ctime)
        stamp = _stamp(status) if is_settled else _READ_AGAIN
        entries[name] = (stamp, status.st_mode, self._objects.add(content))

    def _record_failure(self, folder: str, name: str, error: OSError | ValueError) -> None:
        """Leave out a path that cannot be read. If it has just been replaced, count it as gone."""
        entries = self._snapshot.folders[folder]
        if isinstance(error, OSError) and error.errno not in _REPLACED:
            entries[name] = (entries[name][0], 0, Reason.UNREADABLE.value)
        else:
            del entries[name]

    def _compare(self, folder: str) -> Iterator[tuple[str, Change]]:
        old, new = (side.folders.get(folder, {}) for side in (self._previous, self._snapshot))
        for name in sorted(old.keys() | new.keys()):
            before, after = old.get(name), new.get(name)
            if before is after and after and not stat.S_ISDIR(after[1]):
                continue
            change = Change(*(Version(*entry[1:]) if entry else None for entry in (before, after)))
            modes = [version.mode for version in change if version]
            if all(modes):
                if change.before != change.after:
                    yield folder + name, change
                if any(map(stat.S_ISDIR, modes)):
                    yield from self._compare(f"{folder}{name}/")
            # A new folder that is left out, such as a cache, is not worth a mention.
            elif before != after and (before or (after and after[0])):
                yield folder + name, change

    def _check_stopping(self) -> None:
        if self._stopping.is_set():
            raise Interrupted


def _list(descriptor: int) -> dict[str, os.stat_result]:
    listing = {}
    for name in os.listdir(descriptor):
        try:  # noqa: SIM105 (`suppress` would take a tenth of a scan's time)
            listing[name] = os.lstat(name, dir_fd=descriptor)
        except FileNotFoundError:
            pass
    return listing


def _stamp(status: os.stat_result) -> int:
    return hash(
        (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    )


def _tick(file_time: float) -> float:
    return _TICK_S if file_time % 1 else _COARSE_TICK_S
