"""What a request for access widens, what a person is shown of it, and what can be remembered."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from runtime.agents import shell
from runtime.agents.claude.process import Json
from runtime.agents.claude.sandbox import Widening
from runtime.protocols.approval import REMEMBERED, Approval, Grant
from runtime.support.secrets import scrub
from runtime.support.text import sentence
from runtime.workspace.access import Access


def widening(wanted: Iterable[Path], network: bool, access: Access, denied: set[Path]) -> Widening:
    """Claude Code cannot open a part of a read-only folder, so the whole of it is asked for."""
    paths: set[Path] = set()
    for path in wanted:
        if above := {each for each in denied if path.is_relative_to(each)}:
            paths |= above
        elif not any(map(path.is_relative_to, access.writable)):
            paths.add(path)
    opened = [each for each in access.guarded if paths.intersection(each.folders)]
    paths = {p for p in paths if not any(p.is_relative_to(each.shared) for each in access.guarded)}
    return Widening(frozenset(paths), tuple(dict.fromkeys(e.grant for e in opened)), network)


def command(line: str, reason: str, wide: Widening, workspace: Path, access: Access) -> Approval:
    reach = ", ".join(
        [
            *(["network"] if wide.network else []),
            *(each.label for each in wide.grants),
            *(_writing(each) for each in sorted(wide.paths)),
        ]
    )
    details = [("Command", line), ("Access", reach), ("Reason", reason)]
    if len(wide.grants) == 1 and not (wide.paths or wide.network):
        details.append((REMEMBERED, "any command with this access"))
        grant = wide.grants[0]
    else:
        short = shell.label(line)
        grant = _grant([line, str(workspace), reach], f"{short} ({reach})")
    approval = Approval("Run this command?", _shown(details), grant)
    own = access.around(workspace)
    commits = own and own.grant in wide.grants and shell.COMMIT.search(line)
    return replace(approval, commits_in=workspace) if commits else approval


def file_change(path: Path, change: Json) -> Approval:
    if "content" in change:
        details = [("Write", f"{path}\n{change['content']}")]
    else:
        how = "Replace each" if change.get("replace_all") else "Replace"
        details = [("Update", str(path)), (how, change["old_string"])]
        details.append(("With", change["new_string"] or "nothing"))
    details.append((REMEMBERED, "any change to this file"))
    return Approval("Make this change?", _shown(details), _grant([str(path)], f"change {path}"))


def _writing(path: Path) -> str:
    return "write outside the workspace" if path == Path("/") else f"write {path}"


def _shown(details: Iterable[tuple[str, str]]) -> tuple[tuple[str, str], ...]:
    return tuple((label, scrub(text)) for label, text in details if text)


def _grant(scope: Sequence[str], label: str) -> Grant:
    """Keys are stored, so their form must stay."""
    return Grant(hashlib.sha256(json.dumps(scope).encode()).hexdigest()[:32], sentence(label))
