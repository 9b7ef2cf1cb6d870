"""Finds git-ignored files, such as `.env`, that sandboxed commands must not read."""

import logging
import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..utils.errors import LastwordError
from .git.isolated import IsolatedGit
from .git.types import GitError
from .policy import Policy
from .repositories import Repository, read_text_or_empty
from .safe_paths import ATTACHMENTS

log = logging.getLogger(__name__)

MAX_DENIED_PATHS = 300  # A command's start-up time grows with the square of this.
_GIT_TIMEOUT_S = 15
_BUILD_PRODUCTS = {"node_modules", ".venv", "venv", "vendor", ".yarn", "__pycache__"}
_BUILD_PRODUCTS |= {"build", "dist", "target"}
_CREDENTIAL_IN_CONFIG = re.compile(r"https?://[^/\s]+@|^\s*extraheader\s*=", re.I | re.M)


def denied_to_guests(
    policy: Policy, workspace: Path, repositories: Iterable[Repository]
) -> set[Path]:
    """Return the paths that a guest's commands must not read.

    They are the ignored files, the attachments, and any `.git` whose config holds a token. Raises
    `LastwordError` if git cannot list the ignored files.
    """
    paths = {workspace / ATTACHMENTS[0]}
    for repository in sorted(repositories, key=lambda repository: repository.top):
        if paths.intersection((repository.top, *repository.top.parents)):
            continue
        paths.update(_ignored_in(workspace, repository, policy))
        if _CREDENTIAL_IN_CONFIG.search(read_text_or_empty(repository.common_dir / "config")):
            paths.update(repository.folders)
    return _within_limit({path for path in paths if paths.isdisjoint(path.parents)}, workspace)


def denied_around_workspace(policy: Policy, repository: Repository) -> set[Path]:
    """Return the ignored files of a repository that contains the workspace as a subfolder.

    They may be other projects' secrets. Dependencies and build products stay readable, since the
    workspace's own build may need them.
    """
    paths = {
        path
        for path in _ignored_in(repository.top, repository, policy)
        if _BUILD_PRODUCTS.isdisjoint(path.relative_to(repository.top).parts)
        and not any(map(path.is_relative_to, policy.shared_folders))
    }
    return _within_limit(paths, repository.top)


def _within_limit(paths: set[Path], workspace: Path) -> set[Path]:
    """Reduce the paths to `MAX_DENIED_PATHS`, by denying whole folders in place of their files."""
    paths = set(paths)
    while len(paths) > MAX_DENIED_PATHS:
        counts = Counter(folder for path in paths for folder in path.parents)
        inside = [
            folder for folder, count in counts.items() if count > 1 and workspace in folder.parents
        ]
        if not inside:
            raise LastwordError(
                f"git ignores over {MAX_DENIED_PATHS} separate paths in this project, "
                "which is more than the sandbox can close. Remove some, as with `git clean`."
            )
        # The deepest folders go first, since they hide the fewest tracked files.
        deepest = max(len(folder.parts) for folder in inside)
        candidates = [folder for folder in inside if len(folder.parts) == deepest]
        chosen, excess = set(), len(paths) - MAX_DENIED_PATHS
        for folder in sorted(candidates, key=lambda folder: (-counts[folder], folder)):
            if excess > 0:
                chosen.add(folder)
                excess -= counts[folder] - 1
        log.warning("%d folders of %s are denied as a whole.", len(chosen), workspace)
        paths = chosen | {path for path in paths if chosen.isdisjoint(path.parents)}
    return paths


def _ignored_in(workspace: Path, repository: Repository, policy: Policy) -> Iterator[Path]:
    """Yield the paths under `workspace` that this repository ignores."""
    top = repository.top
    if not (top.is_relative_to(workspace) or workspace.is_relative_to(top)):
        return
    policy.launch.mkdir(mode=0o700, exist_ok=True)
    env = policy.outside_environment(policy.git_environment)
    try:
        with tempfile.TemporaryDirectory(dir=policy.launch) as scratch:
            listing = IsolatedGit(repository, Path(scratch), policy, env, _GIT_TIMEOUT_S).run(
                "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
            )
    except GitError as error:
        raise LastwordError(f"I cannot tell which files git ignores. {error}") from None
    for name in filter(None, listing.split("\0")):
        # A link needs no rule, because it gives access only to a target that is readable anyway.
        if workspace in (path := top / name).parents and not os.path.islink(path):  # noqa: PTH114
            yield path
        elif workspace.is_relative_to(path):
            yield from (entry for entry in workspace.iterdir() if not entry.is_symlink())
