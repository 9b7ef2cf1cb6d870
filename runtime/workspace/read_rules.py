"""Computes the paths that one conversation's commands may read without an approval.

To those commands, every other path looks missing.
"""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..types.approval import Grant
from ..utils.errors import LastwordError
from . import credentials, ignored_files
from .policy import Policy
from .repositories import Repository
from .safe_paths import attachments_of, is_real, lineage, open_folder, real_path

_GRANT = "read:"
_SEPARATOR = "\0"


@dataclass(frozen=True, slots=True)
class ReadRules:
    """An allow-list of paths with exceptions. The rule nearest to a path decides."""

    # For a link to a toolchain or a git setting, its target is listed too.
    readable: tuple[Path, ...]
    unreadable: tuple[Path, ...]  # Each lies inside something that is readable.

    def allows(self, path: Path) -> bool:
        """Return whether commands may read this real path."""
        for folder in lineage(path):
            if folder in self.unreadable:
                return False
            if folder in self.readable:
                return True
        return False


def grant_for(paths: Iterable[Path]) -> Grant:
    """Return the grant that lets any later command read these real paths."""
    names = sorted(map(str, paths))
    return Grant(_GRANT + _SEPARATOR.join(names), f"read {', '.join(names)}")


def is_grant(grant: Grant) -> bool:
    """Return whether all that a grant gives is reading."""
    return grant.key.startswith(_GRANT)


def resolve(
    policy: Policy, workspace: Path, repositories: list[Repository], grants: Collection[Grant]
) -> ReadRules:
    """Return the read rules for a workspace, its repositories and a conversation's grants.

    Raises `LastwordError`.
    """
    named = {workspace, *policy.writable}
    unreadable = {*policy.credentials, *policy.members_only}
    if policy.guest_of is None:
        named.update(policy.shared_folders, granted_paths(grants))
        named.update(filter(credentials.has_no_credentials, policy.package_settings))
        enclosing = policy.enclosing_repository(workspace)
        if enclosing and not _is_within(enclosing.top, named):
            with suppress(LastwordError):  # The rest of the repository then stays unreadable.
                private = ignored_files.denied_around_workspace(policy, enclosing)
                unreadable.update(path for path in private if not _is_within(path, named))
                named.add(enclosing.top)
    else:
        unreadable |= ignored_files.denied_to_guests(policy, workspace, repositories)
        attachments = attachments_of(policy.guest_of)
        # The folder must exist before the first attachment, which may come during the turn.
        with suppress(OSError), open_folder(workspace, attachments, create=True):
            named.add(workspace.joinpath(*attachments))
    named.update(set(_git_folders(policy, workspace, repositories)) - unreadable)
    # These paths had no links at the start, but a command may since have created a missing one as a
    # link.
    readable = set(filter(is_real, named))
    for path in filter(os.path.exists, (*policy.toolchains, *policy.git_settings)):
        readable |= {path, real_path(path)} - unreadable
    if _is_within(policy.user_home, readable):
        unreadable.update(_private_in_home(policy, readable))
    unreadable = {
        path
        for path in unreadable - readable
        if _is_within(path, readable) and is_real(path) and not policy.hides(path)
    }
    return _without_redundant_rules(readable, unreadable)


def paths_except(folders: Iterable[Path], kept: Collection[Path]) -> Iterator[Path]:
    """Yield the fewest paths that cover everything in `folders` except the `kept` paths."""
    above_kept = {above for path in kept for above in lineage(path)}
    for path in (pending := [*folders]):
        if path not in above_kept:
            yield path
        elif path not in kept:
            with suppress(OSError):
                pending += path.iterdir()


def granted_paths(grants: Collection[Grant]) -> Iterator[Path]:
    """Yield the paths that these grants let commands read."""
    for grant in filter(is_grant, grants):
        yield from map(Path, grant.key.removeprefix(_GRANT).split(_SEPARATOR))


def _git_folders(policy: Policy, workspace: Path, repositories: list[Repository]) -> Iterator[Path]:
    """Yield the git directories outside the workspace that git needs, as for a worktree."""
    enclosing = policy.enclosing_repository(workspace)
    for repository in repositories:
        is_inside = repository.top.is_relative_to(workspace)
        is_wanted = is_inside or (repository == enclosing and policy.guest_of is None)
        is_elsewhere = not repository.common_dir.is_relative_to(workspace)
        if is_wanted and is_elsewhere and repository.is_genuine():
            yield repository.common_dir


def _private_in_home(policy: Policy, readable: set[Path]) -> Iterator[Path]:
    """Yield the home's dotfiles, since any program may keep a token in one of them."""
    home = policy.user_home
    if not any(map(home.is_relative_to, policy.shared_folders)):
        # The home is inside a system folder, so all of it must be denied.
        yield from paths_except([home], {*readable, *policy.hidden})
        return
    kept = {*readable, *policy.hidden, home / ".git", home / ".gitignore"}
    yield from paths_except([*home.glob(".*"), home / "Library"], kept)


def _is_within(path: Path, folders: set[Path]) -> bool:
    return not folders.isdisjoint(lineage(path))


def _without_redundant_rules(readable: set[Path], unreadable: set[Path]) -> ReadRules:
    """Drop each rule that repeats its parent's, because every rule slows every command."""
    ruled = readable | unreadable

    def is_readable_above(path: Path) -> bool:
        return next(filter(ruled.__contains__, lineage(path)[1:]), None) in readable

    return ReadRules(
        tuple(sorted(path for path in readable if not is_readable_above(path))),
        tuple(sorted(filter(is_readable_above, unreadable))),
    )
