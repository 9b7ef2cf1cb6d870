"""The policy, worked out for one conversation's workspace as it is on disk just now."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from runtime.protocols.approval import Grant
from runtime.support import limits
from runtime.support.errors import LastwordError
from runtime.workspace import repositories
from runtime.workspace.policy import Policy
from runtime.workspace.repositories import Repository

# How many folders down repositories are looked for. Submodules are found at any depth.
_DEPTH, _DEPTH_AGAIN = 8, 2


@dataclass(frozen=True, slots=True)
class Access:
    """All else can be read, but for what the policy hides. The nearest rule decides."""

    writable: tuple[Path, ...]
    read_only: tuple[Path, ...]
    repositories: tuple[Repository, ...]  # those whose hooks and config can be kept read-only
    checkouts: tuple[Path, ...]  # of all that were found

    def repository_for(self, paths: set[Path]) -> Repository | None:
        """The one whose grant covers writing to all these, and so to no hook or config."""
        for each in self.repositories:
            if paths & {*each.folders} and paths <= {*each.folders, *self.writable}:
                return each
        return None

    def around(self, folder: Path) -> Repository | None:
        found = repositories.around(folder)
        return found if found in self.repositories else None


def work_out(
    policy: Policy, workspace: Path, grants: Collection[Grant], before: Access | None
) -> Access:
    """Raises `LastwordError`. It reads the disk: less deeply, given what it found `before`."""
    if policy.mode == "off":
        return Access((), (), (), ())
    # Each was a real path at the start. One that was missing then may be a command's link by now.
    if not _is_real_folder(workspace):
        raise LastwordError(
            f"{workspace} is missing, or has become a link. Make it a folder again."
        )
    roots = [*filter(_is_real_folder, policy.writable)]
    if policy.mode == "workspace":
        roots.append(workspace)
    found = _repositories(policy, workspace, roots, before)
    writable, read_only, guarded = set(roots), set(policy.read_only), []
    for each in found:
        each.drop_redirect()
        controls = each.controls()
        if each.top in roots or any(map(each.top.is_relative_to, roots)):
            read_only |= {*each.folders, *filter(_is_no_link, [each.top / ".git"])}
        read_only.update(filter(policy.can_write, each.borrowed()))
        if all(map(_is_no_link, controls)):  # a link can be replaced, whatever it leads to
            guarded.append(each)
            read_only.update(controls)
    for each in guarded:
        if any(each.is_granted_by(grant.key) for grant in grants):
            writable.update(each.folders)
    read_only -= writable
    read_only |= {each for each in policy.hidden if _is_under(each, writable, read_only)}
    # A folder that has a rule cannot be moved. One that has none could be, with all that is in it.
    fixed = {*writable, *read_only, *filter(_is_real_folder, policy.workspaces)}
    ways = {step for each in fixed for step in each.parents} | (fixed & {*policy.workspaces})
    writable |= {each for each in ways if _is_under(each, writable, read_only) and each.is_dir()}
    checkouts = tuple(each.top for each in found)
    return Access(tuple(sorted(writable)), tuple(sorted(read_only)), tuple(guarded), checkouts)


def _repositories(
    policy: Policy, workspace: Path, roots: list[Path], before: Access | None
) -> list[Repository]:
    searched = sorted({workspace, *roots} - {policy.temp, policy.cache})
    depth, known = (_DEPTH_AGAIN, before.checkouts) if before else (_DEPTH, ())
    nested = (each for root in searched for each in repositories.below(root, depth))
    found = {
        *filter(None, [repositories.around(workspace), *map(repositories.at, (*searched, *known))]),
        *islice(nested, limits.REPOSITORIES + 1),
    }
    if len(found) > limits.REPOSITORIES:
        raise LastwordError(
            f"{workspace} holds over {limits.REPOSITORIES} git repositories, which is more than "
            "the sandbox can protect. Choose a smaller folder as the workspace."
        )
    visible = (each for each in found if not any(map(policy.hides, each.folders)))
    return sorted(visible, key=lambda each: each.top)


def _is_real_folder(path: Path) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == str(path)  # noqa: PTH112


def _is_no_link(path: Path) -> bool:
    return not os.path.islink(path)  # noqa: PTH114 (it never raises)


def _is_under(path: Path, writable: set[Path], read_only: set[Path]) -> bool:
    """Whether the nearest rule lets a command write there."""
    nearest = next((p for p in (path, *path.parents) if p in writable or p in read_only), None)
    return nearest in writable
