"""What a request for access widens, what a person is shown of it, and what can be remembered."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from ...types.approval import REMEMBERED, Approval, Grant
from ...utils.secrets import scrub
from ...utils.text import one_line_error
from ...workspace import read_rules
from ...workspace.effective_policy import EffectivePolicy
from ...workspace.isolation.hosts import Host
from ...workspace.policy import Policy
from ...workspace.repositories import Repository
from .. import cards, shell
from .process import Json
from .sandbox import ExtraAccess


def widening(
    read: Iterable[Path],
    write: Iterable[Path],
    network: bool,
    access: EffectivePolicy,
    denied: set[Path],
) -> ExtraAccess:
    """Claude Code cannot open a part of a read-only folder, so the whole of it is asked for."""
    paths: set[Path] = set()
    for path in write:
        if above := {each for each in denied if path.is_relative_to(each)}:
            paths |= above
        elif not access.can_write(path):
            paths.add(path)
    opened = [each for each in access.guarded if paths.intersection(each.folders)]
    paths = {
        p for p in paths if not any(p.is_relative_to(each.common_dir) for each in access.guarded)
    }
    closed = (path for path in read if not access.reading.allows(path))
    grants = tuple(dict.fromkeys(repository.grant for repository in opened))
    return ExtraAccess(frozenset(paths), frozenset(closed), grants, network)


def hosts(
    line: str, wide: ExtraAccess, policy: Policy, repository: Repository | None
) -> list[Host]:
    """Return the hosts that the command's card names, and that allowing it opens."""
    if wide.network or _grant_for_any_command(wide, policy):
        return []
    return cards.hosts_needed(line, repository, policy)


def command(
    line: str,
    reason: str,
    wide: ExtraAccess,
    policy: Policy,
    workspace: Path,
    access: EffectivePolicy,
) -> Approval:
    own = access.around(workspace)
    reach = ", ".join(
        [
            *([cards.WHOLE_NETWORK] if wide.network else []),
            *(each.label for each in wide.grants),
            *(cards.opening("read", path) for path in sorted(wide.read)),
            *(cards.opening("write", path) for path in sorted(wide.paths)),
            *(host.grant.label for host in hosts(line, wide, policy, own)),
        ]
    )
    warning = cards.credentials(policy, wide.read | wide.paths)
    details = [("Command", line), ("Access", reach), warning, ("Reason", reason)]
    if grant := _grant_for_any_command(wide, policy):
        details.append((REMEMBERED, cards.ANY_COMMAND))
    else:
        grant = _grant([line, str(workspace), reach], f"{shell.label(line)} ({reach})")
    approval = Approval("Run this command?", _shown(details), grant)
    commits = own and own.grant in wide.grants and shell.COMMIT.search(line)
    return replace(approval, commits_in=workspace) if commits else approval


def file_read(path: Path, policy: Policy) -> Approval:
    details = [("Access", cards.opening("read", path)), cards.credentials(policy, [path])]
    if cards.shareable(policy, [path]):
        details.append((REMEMBERED, cards.ANY_COMMAND))
        grant = read_rules.grant_for([path])
    else:
        grant = _grant(["read", str(path)], f"read {path} with a file tool")
    return Approval("Read this?", _shown(details), grant)


def _grant_for_any_command(wide: ExtraAccess, policy: Policy) -> Grant | None:
    if wide.paths or wide.network:
        return None
    if not wide.read:
        return wide.grants[0] if len(wide.grants) == 1 else None
    is_shareable = not wide.grants and cards.shareable(policy, wide.read)
    return read_rules.grant_for(wide.read) if is_shareable else None


def file_change(path: Path, change: Json) -> Approval:
    if "content" in change:
        details = [("Write", f"{path}\n{change['content']}")]
    else:
        how = "Replace each" if change.get("replace_all") else "Replace"
        details = [("Update", str(path)), (how, change["old_string"])]
        details.append(("With", change["new_string"] or "nothing"))
    details.append((REMEMBERED, "any change to this file"))
    return Approval("Make this change?", _shown(details), _grant([str(path)], f"change {path}"))


def _shown(details: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    return tuple((label, scrub(text)) for label, text in details if text)


def _grant(scope: Sequence[str], label: str) -> Grant:
    """Keys are stored, so their form must stay."""
    return Grant(hashlib.sha256(json.dumps(scope).encode()).hexdigest()[:32], one_line_error(label))
