"""What each of Codex's requests for approval shows, and what a remembered one grants."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runtime.agents import shell
from runtime.agents.codex import items, shapes
from runtime.agents.codex.terms import Terms
from runtime.protocols.approval import REMEMBERED, Approval, Grant
from runtime.support.text import sentence
from runtime.workspace.repositories import Repository

Details = Sequence[tuple[str, str | None]]

_RUN = "Run this command?"
_ANYWHERE = "write outside the workspace"
_GIT = re.compile(r"(?<![\w.-])git\s")
_ELSEWHERE = re.compile(r"""(?:\bcd|\bgit -C) ["']?([^\s"';&|\0]+)""")


def plain(title: str, details: Details, scope: object, label: str) -> Approval:
    """Its grant covers whatever has the same title and scope. Keys are stored: keep their form."""
    key = hashlib.sha256(json.dumps([title, scope], sort_keys=True).encode()).hexdigest()[:32]
    shown = tuple((name, text) for name, text in details if text)
    return Approval(title, shown, Grant(key, sentence(label)))


def command(params: shapes.CommandApprovalParams, terms: Terms) -> Approval:
    approval, line = _command(params, terms), items.command_line(params.get("command") or "")
    if not (commit := shell.COMMIT.search(line)):
        return approval
    elsewhere = _ELSEWHERE.findall(line[: commit.end()])
    folder = Path(os.path.realpath(Path(params.get("cwd") or terms.workspace, *elsewhere)))
    if not (repository := terms.access.around(folder)):
        return approval
    is_own = repository == terms.access.around(terms.workspace)
    return replace(approval, commits_in=terms.workspace if is_own else repository.top)


def _command(params: shapes.CommandApprovalParams, terms: Terms) -> Approval:
    wanted, folder = params.get("additionalPermissions") or {}, params.get("cwd")
    line, access = items.command_line(params.get("command") or ""), [*_access(wanted)]
    if network := params.get("networkApprovalContext"):
        access.append(f"network: {network['host']}")
    scope = [("Command", line), ("In", folder), ("Access", "\n".join(access) or _ANYWHERE)]
    repository = None if network else _only_git(wanted, terms)
    if unbounded_git := bool(not access and _GIT.search(line)):
        elsewhere = _ELSEWHERE.search(line)  # a guess will do, since the grant is shown
        repository = terms.access.around(Path(folder or "/", elsewhere[1] if elsewhere else ""))
    narrow = repository if access and repository in terms.access.guarded else None
    reach = narrow.access if narrow else ", ".join(access) or _ANYWHERE
    details = [
        ("Command", line),
        ("In", None if folder == str(terms.workspace) else folder),
        ("Access", reach),
        ("Reason", params.get("reason")),
    ]
    short = shell.label(line)
    approval = plain(_RUN, details, scope, f"{short} ({reach})")
    if approval.grant.key in terms.granted:
        return approval
    if repository and repository.can_be_guarded():
        return _for_git(approval, repository, terms, narrow=bool(narrow))
    if unbounded_git:
        return _granting(approval, Grant(_unique("once"), f"{short} (once)"), "nothing more")
    return approval


def permissions(wanted: shapes.PermissionProfile, reason: str | None, terms: Terms) -> Approval:
    repository = _only_git(wanted, terms)
    narrow = repository if repository in terms.access.guarded else None
    reach = narrow.access if narrow else ", ".join(_access(wanted))
    details = [("Access", reach), ("Reason", reason)]
    approval = plain("Allow this access for the turn?", details, wanted, reach)
    if approval.grant.key not in terms.granted and repository and repository.can_be_guarded():
        return _for_git(approval, repository, terms, narrow=bool(narrow))
    return approval


def file_change(
    params: shapes.FileChangeApprovalParams, changes: Sequence[shapes.FileUpdateChange]
) -> Approval:
    details: list[tuple[str, str | None]] = []
    paths = []
    for change in changes:
        moved = change["kind"].get("move_path")
        paths.append(change["path"] + (f" → {moved}" if moved else ""))
        details.append((change["kind"]["type"].capitalize(), f"{paths[-1]}\n{change['diff']}"))
    details += [
        ("Also write under", params.get("grantRoot")),
        ("Reason", params.get("reason")),
        (REMEMBERED, f"any change to {'this file' if len(paths) == 1 else 'these files'}"),
    ]
    scope = [sorted(paths), params.get("grantRoot")]
    return plain("Make this change?", details, scope, f"change {', '.join(paths)}")


def _for_git(approval: Approval, repository: Repository, terms: Terms, *, narrow: bool) -> Approval:
    """With the repository's grant. A `narrow` request asks for no more than that."""
    key, label = repository.grant.key, repository.grant.label
    if not narrow:
        return _granting(approval, Grant(_unique(key), label), f"only {label}")
    held = next(filter(repository.is_granted_by, sorted(terms.granted)), key)
    return _granting(approval, Grant(held, label), "any command with this access")


def _unique(key: str) -> str:
    """No later request has this key, so each is put to a person.

    Codex cannot narrow a request, and the same git command may run another hook next time.
    """
    return f"{key}\0{os.urandom(8).hex()}"


def _granting(approval: Approval, grant: Grant, what: str) -> Approval:
    return Approval(approval.title, (*approval.details, (REMEMBERED, what)), grant)


def _only_git(wanted: shapes.PermissionProfile, terms: Terms) -> Repository | None:
    """The repository, if writing to its git folders is all that this adds to the sandbox."""
    if (wanted.get("network") or {}).get("enabled"):
        return None
    written = [name for mode, name in _files(wanted) if mode != "read"]
    return terms.access.repository_for({*map(Path, written)})


def _access(wanted: shapes.PermissionProfile) -> Iterator[str]:
    if (wanted.get("network") or {}).get("enabled"):
        yield "network"
    yield from dict.fromkeys(f"{mode} {name}" for mode, name in _files(wanted))


def _files(wanted: shapes.PermissionProfile) -> Iterator[tuple[str, str]]:
    files = wanted.get("fileSystem") or {}
    yield from (("read", path) for path in files.get("read") or ())
    yield from (("write", path) for path in files.get("write") or ())
    for entry in files.get("entries") or ():
        where = entry["path"]
        name = where.get("path") or where.get("pattern")
        yield entry["access"], name or " ".join(map(str, where["value"].values()))
