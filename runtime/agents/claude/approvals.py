"""Builds the approval cards for Claude Code's requests for access, and their grants."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ...types.approval import REMEMBERED, Approval, Grant
from ...workspace import read_rules
from ...workspace.effective_policy import EffectivePolicy
from ...workspace.isolation.hosts import Destination
from ...workspace.policy import Policy
from ...workspace.repositories import Repository
from .. import cards
from ..process import Json
from .sandbox import ExtraAccess


def extra_access(
    read: Iterable[Path],
    write: Iterable[Path],
    network: bool,
    access: EffectivePolicy,
    denied: set[Path],
) -> ExtraAccess:
    """Return the access that a request needs beyond what commands already have.

    Claude Code cannot allow writes to a part of a read-only folder, so the whole folder is asked
    for.
    """
    paths: set[Path] = set()
    for path in write:
        if above := {folder for folder in denied if path.is_relative_to(folder)}:
            paths |= above
        elif not access.can_write(path):
            paths.add(path)
    opened = [repository for repository in access.guarded if paths.intersection(repository.folders)]
    paths = {
        p
        for p in paths
        if not any(p.is_relative_to(repository.common_dir) for repository in access.guarded)
    }
    unreadable = (path for path in read if not access.reading.allows(path))
    grants = tuple(dict.fromkeys(repository.grant for repository in opened))
    return ExtraAccess(frozenset(paths), frozenset(unreadable), grants, network)


def named_hosts(
    command_line: str, extra: ExtraAccess, policy: Policy, repository: Repository | None
) -> list[Destination]:
    """Return the hosts that the command's card names, and that an approval grants."""
    if extra.network or _grant_for_any_command(extra, policy):
        return []
    return cards.hosts_needed(command_line, repository, policy)


def for_command(
    command_line: str,
    reason: str,
    extra: ExtraAccess,
    policy: Policy,
    workspace: Path,
    access: EffectivePolicy,
) -> Approval:
    repository = access.repository_containing(workspace)
    description = ", ".join(
        [
            *([cards.WHOLE_NETWORK] if extra.network else []),
            *(grant.label for grant in extra.grants),
            *(cards.describe_access("read", path) for path in sorted(extra.read)),
            *(cards.describe_access("write", path) for path in sorted(extra.paths)),
            *(host.grant.label for host in named_hosts(command_line, extra, policy, repository)),
        ]
    )
    warning = cards.credentials_warning(policy, extra.read | extra.paths)
    details = [("Command", command_line), ("Access", description), warning, ("Reason", reason)]
    if grant := _grant_for_any_command(extra, policy):
        details.append((REMEMBERED, cards.ANY_COMMAND))
    else:
        grant = cards.exact_grant(
            [command_line, str(workspace), cards.access_key(description)],
            f"{cards.command_label(command_line)} ({description})",
        )
    writes = bool(extra.paths or extra.grants)
    approval = Approval(cards.RUN_TITLE, cards.shown_details(details), grant, changes_files=writes)
    commits = (
        repository and repository.grant in extra.grants and cards.GIT_COMMIT.search(command_line)
    )
    return replace(approval, commits_in=workspace) if commits else approval


def for_file_read(path: Path, policy: Policy) -> Approval:
    """Return the approval for a file tool's read outside the allow-list."""
    details = [
        ("Access", cards.describe_access("read", path)),
        cards.credentials_warning(policy, [path]),
    ]
    if cards.shareable_paths(policy, [path]):
        details.append((REMEMBERED, cards.ANY_COMMAND))
        grant = read_rules.grant_for([path])
    else:
        grant = cards.exact_grant(["read", str(path)], f"read {path} with a file tool")
    return Approval("Read this?", cards.shown_details(details), grant, changes_files=False)


def _grant_for_any_command(extra: ExtraAccess, policy: Policy) -> Grant | None:
    """Return a grant for all later commands, if the request is for git or for reading only."""
    if extra.paths or extra.network:
        return None
    if not extra.read:
        return extra.grants[0] if len(extra.grants) == 1 else None
    is_shareable = not extra.grants and cards.shareable_paths(policy, extra.read)
    return read_rules.grant_for(extra.read) if is_shareable else None


def for_file_change(path: Path, change: Json) -> Approval:
    """Return the approval for a file tool's write outside the sandbox."""
    if "content" in change:
        details = [("Write", f"{path}\n{change['content']}")]
    else:
        how = "Replace each" if change.get("replace_all") else "Replace"
        details = [("Update", str(path)), (how, change["old_string"])]
        details.append(("With", change["new_string"] or "nothing"))
    details.append((REMEMBERED, "any change to this file"))
    return Approval(
        cards.CHANGE_TITLE,
        cards.shown_details(details),
        cards.exact_grant([str(path)], f"change {path}"),
    )
