"""Applies the sandbox policy to one workspace, given the repositories that are on disk now."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from ..types.approval import Grant
from ..utils import limits
from ..utils.errors import LastwordError
from . import read_rules, repositories
from .git_repair import RepositorySnapshot
from .policy import Policy
from .read_rules import ReadRules
from .repositories import Repository
from .safe_paths import is_real, lineage, real_path

log = logging.getLogger(__name__)

_TOO_MANY = (
    "%s has %d git repositories. All but the %d that were used last are read-only, and a change "
    "to one needs an approval. Name the ones that you work on under [projects]."
)
# How many levels are searched for repositories, at first and on later scans. Submodules are found
# at any depth.
_SEARCH_DEPTH, _RESCAN_DEPTH = 8, 2


@dataclass(frozen=True, slots=True)
class EffectivePolicy:
    """The paths that one conversation's commands may read and write.

    The rule on the nearest enclosing folder decides.
    """

    reading: ReadRules
    writable: tuple[Path, ...]
    read_only: tuple[Path, ...]
    repositories: tuple[Repository, ...]
    # The repositories whose hooks and config stay read-only even if `.git` becomes writable.
    guarded: tuple[Repository, ...]
    # One for each guarded repository.
    snapshots: tuple[RepositorySnapshot, ...] = field(default=(), compare=False)

    def repair_repositories(self) -> None:
        """Undo dangerous changes to `.git`. Call this after each command."""
        for snapshot in self.snapshots:
            snapshot.repair()

    def repository_for(self, paths: set[Path]) -> Repository | None:
        """Return the repository whose git grant is all that writing these paths needs, if any."""
        for repository in self.repositories:
            if paths & {*repository.folders} and paths <= {*repository.folders, *self.writable}:
                return repository
        return None

    def can_write(self, path: Path) -> bool:
        """Return whether commands may write at this real path."""
        rules = {*self.writable}, {*self.read_only}
        return self.reading.allows(path) and _is_writable(path, *rules)

    def repository_containing(self, folder: Path) -> Repository | None:
        """Return the known repository that contains this folder, if any."""
        found = repositories.find_enclosing(real_path(folder))
        return found if found in self.repositories else None


def resolve_policy(
    policy: Policy, workspace: Path, grants: Collection[Grant], previous: EffectivePolicy | None
) -> EffectivePolicy:
    """Scan a workspace, and return what its commands may read and write with these grants.

    If the `previous` result is given, the scan is shallower. Raises `LastwordError`.
    """
    if policy.mode == "off":
        return EffectivePolicy(ReadRules((Path("/"),), ()), (), (), (), ())
    # These paths had no links at the start, but a command may since have created a missing one as a
    # link.
    if not _is_real_folder(workspace):
        raise LastwordError(
            f"{workspace} is missing, or has become a link. Make it a folder again."
        )
    roots = [*filter(_is_real_folder, policy.writable)]
    if policy.mode == "workspace":
        roots.append(workspace)
    found = _find_repositories(policy, workspace, roots, previous)
    granted = {
        repository
        for repository in found
        if any(repository.is_granted_by(grant.key) for grant in grants)
    }
    # If there are too many to guard, prefer the workspace's own, then granted, then recent ones.
    found.sort(
        key=lambda repository: (
            not workspace.is_relative_to(repository.top),
            repository not in granted,
            -repository.last_used(),
        )
    )
    protected, overflow = found[: limits.GUARDED_REPOSITORIES], found[limits.GUARDED_REPOSITORIES :]
    if overflow and not previous:
        log.warning(_TOO_MANY, workspace, len(found), len(protected))

    writable, read_only, guarded = set(roots), set(policy.read_only), []
    for repository in protected:
        read_only |= _git_files(policy, repository, roots)
        if repository.can_be_guarded():
            guarded.append(repository)
            read_only.update(repository.protected_paths())
            writable.update(repository.folders if repository in granted else ())
    if _is_writable(policy.branches, writable, read_only):  # Other conversations work there.
        with suppress(OSError):
            policy.branches.mkdir(mode=0o700, parents=True, exist_ok=True)
        read_only.add(policy.branches)
    read_only |= {path for path in policy.hidden if _is_writable(path, writable, read_only)}
    # A folder with a rule of its own cannot be renamed. One with no rule could be, with the
    # protected paths in it, so every ancestor gets a rule.
    workspaces = {*filter(_is_real_folder, policy.workspaces)}
    ancestors = workspaces.union(*(lineage(path)[1:] for path in writable | read_only | workspaces))
    # A rule for each ancestor of the remaining repositories would slow every command. So the
    # highest ancestor that has no rule yet becomes read-only as a whole.
    for path in (path for repository in overflow for path in _git_files(policy, repository, roots)):
        if _is_writable(path, writable, read_only):
            without_rule = (parent for parent in reversed(path.parents) if parent not in ancestors)
            read_only.add(next(without_rule, path))
        read_only.add(path)
    read_only -= writable
    writable |= {
        folder
        for folder in ancestors
        if _is_writable(folder, writable, read_only) and folder.is_dir()
    }
    for repository in found:
        repository.remove_commondir_file()
    readable = read_rules.resolve(policy, workspace, found, grants)
    # To both agents, a rule that makes a path read-only or writable also lets commands read it.
    return EffectivePolicy(
        readable,
        tuple(sorted(filter(readable.allows, writable))),
        tuple(sorted(filter(readable.allows, read_only))),
        tuple(found),
        tuple(guarded),
        tuple(map(RepositorySnapshot.take, guarded)),
    )


def _git_files(policy: Policy, repository: Repository, roots: list[Path]) -> set[Path]:
    """Return the paths from which git takes this repository's hooks and config."""
    paths = {*filter(policy.can_write, repository.config_in_checkout())}
    if any(map(repository.top.is_relative_to, roots)):
        entry = repository.top / ".git"
        paths |= {*repository.folders, *([] if entry.is_symlink() else [entry])}
    return paths


def _find_repositories(
    policy: Policy, workspace: Path, roots: list[Path], previous: EffectivePolicy | None
) -> list[Repository]:
    """Return the repositories that this conversation may use, in and around its folders."""
    searched = sorted({workspace, *roots} - {policy.temp, policy.cache})
    depth = _RESCAN_DEPTH if previous else _SEARCH_DEPTH
    known = [repository.top for repository in previous.repositories] if previous else []
    direct = [repositories.find_enclosing(workspace), *map(repositories.find_at, searched + known)]
    nested = chain.from_iterable(repositories.find_nested(root, depth) for root in searched)
    found = {*filter(None, direct), *islice(nested, limits.REPOSITORIES + 1)}
    if len(found) > limits.REPOSITORIES:
        raise LastwordError(
            f"{workspace} holds over {limits.REPOSITORIES} git repositories, which is more than "
            "the sandbox can protect. Choose a smaller folder as the workspace."
        )
    return [
        repository
        for repository in sorted(found, key=lambda repository: repository.top)
        if not any(map(policy.hides, repository.folders))
        and not _belongs_to_another_conversation(repository, policy, workspace)
    ]


def _belongs_to_another_conversation(
    repository: Repository, policy: Policy, workspace: Path
) -> bool:
    """Return whether this is another conversation's worktree, which no grant may cover."""
    top = repository.top
    is_own = workspace.is_relative_to(top) or (
        workspace.is_relative_to(policy.branches) and top.is_relative_to(workspace)
    )
    return top.is_relative_to(policy.branches) and not is_own


def _is_real_folder(path: Path) -> bool:
    return is_real(path) and path.is_dir()


def _is_writable(path: Path, writable: set[Path], read_only: set[Path]) -> bool:
    """Return whether the rule nearest to this path lets a command write there."""
    nearest = next((p for p in lineage(path) if p in writable or p in read_only), None)
    return nearest in writable
