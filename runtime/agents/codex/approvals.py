"""What each of Codex's requests for approval shows, and what a remembered one grants."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...types.approval import REMEMBERED, Approval, Grant
from ...utils.text import one_line_error
from ...workspace import read_rules
from ...workspace.isolation.hosts import Host
from ...workspace.repositories import Repository
from .. import cards, shell
from . import schema, translate
from .thread_params import ThreadParams

Details = Sequence[tuple[str, str | None]]

_RUN = "Run this command?"
_GIT = re.compile(r"(?<![\w.-])git\s")
_ELSEWHERE = re.compile(r"""(?:\bcd|\bgit -C) ["']?([^\s"';&|\0]+)""")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})")
_PATH_OUTSIDE = re.compile(r"""(?:^|[\s"'=])((?:/|~|\$\{?HOME\b|\.\.)[^\s"';&|\0]*)""")


def plain(title: str, details: Details, scope: object, label: str) -> Approval:
    """Its grant covers whatever has the same title and scope. Keys are stored: keep their form."""
    key = hashlib.sha256(json.dumps([title, scope], sort_keys=True).encode()).hexdigest()[:32]
    shown = tuple((name, text) for name, text in details if text)
    return Approval(title, shown, Grant(key, one_line_error(label)))


def command(params: schema.CommandApprovalParams, terms: ThreadParams) -> Approval:
    approval, line = _command(params, terms), translate.command_line(params.get("command") or "")
    if not (commit := shell.COMMIT.search(line)):
        return approval
    elsewhere = _ELSEWHERE.findall(line[: commit.end()])
    folder = Path(os.path.realpath(Path(params.get("cwd") or terms.workspace, *elsewhere)))
    if not (repository := terms.access.around(folder)):
        return approval
    is_own = repository == terms.access.around(terms.workspace)
    return replace(approval, commits_in=terms.workspace if is_own else repository.top)


def hosts(params: schema.CommandApprovalParams, terms: ThreadParams) -> list[Host]:
    """Return the hosts that the command's card names, and that allowing it opens."""
    wanted = params.get("additionalPermissions") or {}
    if _is_remembered_widely(wanted, terms) or _wants_network(wanted):
        return []
    line = translate.command_line(params.get("command") or "")
    return cards.hosts_needed(line, _repository(line, params.get("cwd"), terms), terms.policy)


def reaches_outside(params: schema.CommandApprovalParams, terms: ThreadParams) -> bool:
    """Return whether the card offers to write anywhere, and the command seems to need that.

    Codex asks about a dangerous command, such as `rm -rf`, just as it asks about one that is to
    leave the sandbox. But it then runs the dangerous one inside the sandbox.
    """
    if params.get("additionalPermissions") or params.get("reason"):
        return False
    folder = Path(params.get("cwd") or terms.workspace)
    words = _PATH_OUTSIDE.findall(translate.command_line(params.get("command") or ""))
    paths = (folder / _HOME.sub(lambda _: str(terms.policy.user_home), word) for word in words)
    real = (Path(os.path.realpath(path)) for path in (folder, *paths))
    return any(not (terms.access.can_write(path) or path == Path(os.devnull)) for path in real)


def _command(params: schema.CommandApprovalParams, terms: ThreadParams) -> Approval:
    wanted, folder = params.get("additionalPermissions") or {}, params.get("cwd")
    line, access = translate.command_line(params.get("command") or ""), [*_access(wanted)]
    if network := params.get("networkApprovalContext"):
        access.append(f"network: {network['host']}")
    repository = None if network else _only_git(wanted, terms)
    if unbounded_git := bool(not access and _GIT.search(line)):
        repository = _repository(line, folder, terms)
    narrow = repository if access and repository in terms.access.guarded else None
    opened = [path for _, path in _paths(wanted)] if access else [Path("/")]
    access = [narrow.access] if narrow else access or [cards.ANYWHERE]
    access += (host.grant.label for host in hosts(params, terms))
    details = [
        ("Command", line),
        ("In", None if folder == str(terms.workspace) else folder),
        ("Access", ", ".join(access)),
        cards.credentials(terms.policy, opened),
        ("Reason", params.get("reason")),
    ]
    short, scope = shell.label(line), [("Command", line), ("In", folder), ("Access", access)]
    approval = plain(_RUN, details, scope, f"{short} ({', '.join(access)})")
    if approval.grant.key in terms.granted:
        return approval
    if paths := _only_reading(wanted, terms):
        return _granting(approval, read_rules.grant_for(paths), cards.ANY_COMMAND)
    if repository and repository.can_be_guarded():
        return _for_git(approval, repository, terms, narrow=bool(narrow))
    if unbounded_git:
        return _granting(approval, Grant(_unique("once"), f"{short} (once)"), "nothing more")
    return approval


def permissions(
    wanted: schema.PermissionProfile, reason: str | None, terms: ThreadParams
) -> Approval:
    repository = _only_git(wanted, terms)
    narrow = repository if repository in terms.access.guarded else None
    reach = narrow.access if narrow else ", ".join(_access(wanted))
    opened = (path for _, path in _paths(wanted))
    details = [("Access", reach), cards.credentials(terms.policy, opened), ("Reason", reason)]
    approval = plain("Allow this access for the turn?", details, wanted, reach)
    if approval.grant.key not in terms.granted and repository and repository.can_be_guarded():
        return _for_git(approval, repository, terms, narrow=bool(narrow))
    return approval


def file_change(
    params: schema.FileChangeApprovalParams, changes: Sequence[schema.FileUpdateChange]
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


def _for_git(
    approval: Approval, repository: Repository, terms: ThreadParams, *, narrow: bool
) -> Approval:
    """With the repository's grant. A `narrow` request asks for no more than that."""
    key, label = repository.grant.key, repository.grant.label
    if not narrow:
        return _granting(approval, Grant(_unique(key), label), f"only {label}")
    held = next(filter(repository.is_granted_by, sorted(terms.granted)), key)
    return _granting(approval, Grant(held, label), cards.ANY_COMMAND)


def _unique(key: str) -> str:
    """No later request has this key, so each is put to a person.

    Codex cannot narrow a request, and the same git command may run another hook next time.
    """
    return f"{key}\0{os.urandom(8).hex()}"


def _granting(approval: Approval, grant: Grant, what: str) -> Approval:
    return Approval(approval.title, (*approval.details, (REMEMBERED, what)), grant)


def _repository(line: str, folder: str | None, terms: ThreadParams) -> Repository | None:
    """Guess the repository that a command works on. The card shows what follows from the guess."""
    elsewhere = _ELSEWHERE.search(line)
    return terms.access.around(Path(folder or "/", elsewhere[1] if elsewhere else ""))


def _is_remembered_widely(wanted: schema.PermissionProfile, terms: ThreadParams) -> bool:
    """Return whether the request's grant would cover any command, and so must cover no host."""
    return bool(_only_git(wanted, terms) or _only_reading(wanted, terms))


def _only_git(wanted: schema.PermissionProfile, terms: ThreadParams) -> Repository | None:
    """The repository, if writing to its git folders is all that this adds to the sandbox."""
    read = (Path(os.path.realpath(path)) for mode, path in _paths(wanted) if mode == "read")
    if _wants_network(wanted) or not all(map(terms.access.reading.allows, read)):
        return None
    return terms.access.repository_for({path for mode, path in _paths(wanted) if mode != "read"})


def _only_reading(wanted: schema.PermissionProfile, terms: ThreadParams) -> list[Path]:
    """Return the real paths, if the request is only to read them and they hold no credentials."""
    if _wants_network(wanted) or any(mode != "read" for mode, _ in _paths(wanted)):
        return []
    return cards.shareable(terms.policy, (path for _, path in _paths(wanted)))


def _wants_network(wanted: schema.PermissionProfile) -> bool:
    return bool((wanted.get("network") or {}).get("enabled"))


def _access(wanted: schema.PermissionProfile) -> Iterator[str]:
    if _wants_network(wanted):
        yield cards.WHOLE_NETWORK
    yield from dict.fromkeys(cards.opening(mode, path) for mode, path in _paths(wanted))


def _paths(wanted: schema.PermissionProfile) -> Iterator[tuple[str, Path]]:
    """Codex also has patterns and names for places. Each of those counts as the whole disk."""
    for mode, name in _files(wanted):
        if mode != "deny":
            yield mode, Path(name or "/")


def _files(wanted: schema.PermissionProfile) -> Iterator[tuple[str, str | None]]:
    files = wanted.get("fileSystem") or {}
    yield from (("read", path) for path in files.get("read") or ())
    yield from (("write", path) for path in files.get("write") or ())
    yield from (
        (entry["access"], entry["path"].get("path")) for entry in files.get("entries") or ()
    )
