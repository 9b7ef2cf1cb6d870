"""The policy, worked out for one conversation's workspace as it is on disk just now."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from ..types.approval import Grant
from ..utils import limits
from ..utils.errors import LastwordError
from . import read_rules, repositories
from .git_repair import RepositorySnapshot
from .policy import Policy
from .read_rules import ReadRules
from .repositories import Repository
from .safe_paths import is_real, real_path

log = logging.getLogger(__name__)

_TOO_MANY = (
    "%s has %d git repositories. All but the %d that were used last are read-only, and a change "
    "to one needs an approval. Name the ones that you work on under [projects]."
)
# How many folders down repositories are looked for. Submodules are found at any depth.
_SEARCH_DEPTH, _RESCAN_DEPTH = 8, 2


@dataclass(frozen=True, slots=True)
class EffectivePolicy:
    """What a conversation's commands may read and write. The nearest rule decides."""

    reading: ReadRules
    writable: tuple[Path, ...]
    read_only: tuple[Path, ...]
    repositories: tuple[Repository, ...]
    guarded: tuple[Repository, ...]  # their hooks and config stay read-only if `.git` is opened
    snapshots: tuple[RepositorySnapshot, ...] = field(
        default=(), compare=False
    )  # One for each guarded.

    def repair_repositories(self) -> None:
        """Call this after each command, which may have been allowed to write in `.git`."""
        for snapshot in self.snapshots:
            snapshot.repair()

    def repository_for(self, paths: set[Path]) -> Repository | None:
        """The one whose git folders are all that writing to these paths would add."""
        for repository in self.repositories:
            if paths & {*repository.folders} and paths <= {*repository.folders, *self.writable}:
                return repository
        return None

    def can_write(self, path: Path) -> bool:
        """Return whether commands may write at this real path."""
        rules = {*self.writable}, {*self.read_only}
        return self.reading.allows(path) and _is_writable(path, *rules)

    def repository_containing(self, folder: Path) -> Repository | None:
        found = repositories.find_enclosing(real_path(folder))
        return found if found in self.repositories else None


def resolve_policy(
    policy: Policy, workspace: Path, grants: Collection[Grant], previous: EffectivePolicy | None
) -> EffectivePolicy:
    """Raises `LastwordError`. It reads the disk: less deeply, given what it found `before`."""
    if policy.mode == "off":
        return EffectivePolicy(ReadRules((Path("/"),), ()), (), (), (), ())
    # Each was a real path at the start. One that was missing then may be a command's link by now.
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
    if _is_writable(policy.branches, writable, read_only):  # other conversations work there
        with suppress(OSError):
            policy.branches.mkdir(mode=0o700, parents=True, exist_ok=True)
        read_only.add(policy.branches)
    read_only |= {path for path in policy.hidden if _is_writable(path, writable, read_only)}
    # A folder that has a rule cannot be moved. One that has none could be, with all that is in it.
    workspaces = {*filter(_is_real_folder, policy.workspaces)}
    ancestors = workspaces.union(*(path.parents for path in writable | read_only | workspaces))
    # Holding the rest in place would slow every command. So all that is above them, up to a folder
    # that is held anyway, is read-only.
    for path in (path for repository in overflow for path in _git_files(policy, repository, roots)):
        if _is_writable(path, writable, read_only):
            read_only.add(
                next((parent for parent in reversed(path.parents) if parent not in ancestors), path)
            )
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
    """All that tells git what to run there."""
    paths = {*filter(policy.can_write, repository.config_in_checkout())}
    if any(map(repository.top.is_relative_to, roots)):
        entry = repository.top / ".git"
        paths |= {*repository.folders, *([] if entry.is_symlink() else [entry])}
    return paths


def _find_repositories(
    policy: Policy, workspace: Path, roots: list[Path], previous: EffectivePolicy | None
) -> list[Repository]:
    searched = sorted({workspace, *roots} - {policy.temp, policy.cache})
    depth, known = (
        (_RESCAN_DEPTH, [repository.top for repository in previous.repositories])
        if previous
        else (_SEARCH_DEPTH, [])
    )
    nested = (
        repository for root in searched for repository in repositories.find_nested(root, depth)
    )
    found = {
        *filter(
            None,
            [
                repositories.find_enclosing(workspace),
                *map(repositories.find_at, (*searched, *known)),
            ],
        ),
        *islice(nested, limits.REPOSITORIES + 1),
    }
    if len(found) > limits.REPOSITORIES:
        raise LastwordError(
            f"{workspace} holds over {limits.REPOSITORIES} git repositories, which is more than "
            "the sandbox can protect. Choose a smaller folder as the workspace."
        )
    visible = (repository for repository in found if not any(map(policy.hides, repository.folders)))
    available = (
        repository
        for repository in visible
        if not _belongs_to_another_conversation(repository, policy, workspace)
    )
    return sorted(available, key=lambda repository: repository.top)


def _belongs_to_another_conversation(
    repository: Repository, policy: Policy, workspace: Path
) -> bool:
    """A grant must not open the index of another conversation's worktree."""
    top = repository.top
    is_own = workspace.is_relative_to(top) or (
        workspace.is_relative_to(policy.branches) and top.is_relative_to(workspace)
    )
    return top.is_relative_to(policy.branches) and not is_own


def _is_real_folder(path: Path) -> bool:
    return is_real(path) and path.is_dir()


def _is_writable(path: Path, writable: set[Path], read_only: set[Path]) -> bool:
    """Whether the nearest rule lets a command write there."""
    nearest = next((p for p in (path, *path.parents) if p in writable or p in read_only), None)
    return nearest in writable
