"""Builds the approval cards for Codex's requests, and the grants that remember a decision."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ...types.approval import REMEMBERED, Approval, Grant
from ...workspace import read_rules
from ...workspace.isolation.hosts import Destination
from ...workspace.repositories import Repository
from ...workspace.safe_paths import real_path
from .. import cards
from . import schema, translate
from .thread_params import ThreadParams

_GIT = re.compile(r"(?<![\w.-])git\s")
_CHANGES_FOLDER = re.compile(r"""(?:\bcd|\bgit -C) ["']?([^\s"';&|\0]+)""")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})")
_PATH_OUTSIDE = re.compile(r"""(?:^|[\s"'=])((?:/|~|\$\{?HOME\b|\.\.)[^\s"';&|\0]*)""")


def exact_match(title: str, details: cards.Details, scope: object, label: str) -> Approval:
    """Return an approval whose grant covers only requests with the same title and scope."""
    return Approval(title, cards.shown_details(details), cards.exact_grant([title, scope], label))


def for_command(request: schema.CommandApprovalParams, params: ThreadParams) -> Approval:
    """Return the approval for a command, noting the checkout in which it commits, if any."""
    writes = _may_write(request.get("additionalPermissions") or {})
    approval = replace(_command_card(request, params), changes_files=writes)
    command_line = _command_line(request)
    if not (commit := cards.GIT_COMMIT.search(command_line)):
        return approval
    elsewhere = _CHANGES_FOLDER.findall(command_line[: commit.end()])
    folder = real_path(Path(request.get("cwd") or params.workspace, *elsewhere))
    if not (repository := params.access.repository_containing(folder)):
        return approval
    is_workspace = repository == params.access.repository_containing(params.workspace)
    return replace(approval, commits_in=params.workspace if is_workspace else repository.top)


def named_hosts(request: schema.CommandApprovalParams, params: ThreadParams) -> list[Destination]:
    """Return the hosts that the command's card names, and that an approval grants.

    A command that asks to leave the sandbox reaches no host. Codex runs no `bwrap` that the command
    could replace, so that command starts without Lastword's wrapper, and has no proxy.
    """
    requested = request.get("additionalPermissions") or {}
    leaves_sandbox = not requested and request.get("reason")
    if leaves_sandbox or _is_remembered_widely(requested, params) or _wants_network(requested):
        return []
    command_line = _command_line(request)
    return cards.hosts_needed(
        command_line, _repository(command_line, request.get("cwd"), params), params.policy
    )


def reaches_outside(request: schema.CommandApprovalParams, params: ThreadParams) -> bool:
    """Return whether the card offers to write anywhere, and the command seems to need that.

    Codex asks about a dangerous command, such as `rm -rf`, just as it asks about one that is to
    leave the sandbox. But it then runs the dangerous one inside the sandbox.
    """
    if request.get("additionalPermissions") or request.get("reason"):
        return False
    folder = Path(request.get("cwd") or params.workspace)
    words = _PATH_OUTSIDE.findall(_command_line(request))
    paths = (folder / _HOME.sub(lambda _: str(params.policy.user_home), word) for word in words)
    real = (real_path(path) for path in (folder, *paths))
    return any(not (params.access.can_write(path) or path == Path(os.devnull)) for path in real)


def _command_line(request: schema.CommandApprovalParams) -> str:
    return translate.command_line(request.get("command") or "")


def _command_card(request: schema.CommandApprovalParams, params: ThreadParams) -> Approval:
    """Build a command's card, and choose what "Allow for this conversation" would grant."""
    requested = request.get("additionalPermissions") or {}
    folder = request.get("cwd")
    command_line = _command_line(request)
    access = [*_describe_access(requested)]
    if network := request.get("networkApprovalContext"):
        access.append(f"network: {network['host']}")
    repository = None if network else _git_only_repository(requested, params)
    if unbounded_git := bool(not access and _GIT.search(command_line)):
        repository = _repository(command_line, folder, params)
    narrow = repository if access and repository in params.access.guarded else None
    opened = [path for _, path in _paths(requested)] if access else [Path("/")]
    hosts = [host.grant.label for host in named_hosts(request, params)]
    access_key = cards.access_key("\n".join([*(access or [cards.ANYWHERE]), *hosts]))
    access = [*([narrow.grant_label] if narrow else access or [cards.ANYWHERE]), *hosts]
    details = [
        ("Command", command_line),
        ("In", None if folder == str(params.workspace) else folder),
        ("Access", ", ".join(access)),
        cards.credentials_warning(params.policy, opened),
        ("Reason", request.get("reason")),
    ]
    label = cards.command_label(command_line)
    scope = [("Command", command_line), ("In", folder), ("Access", access_key)]
    approval = exact_match(cards.RUN_TITLE, details, scope, f"{label} ({', '.join(access)})")
    if approval.grant.key in params.granted:
        return approval
    if paths := _read_only_paths(requested, params):
        return _with_grant(approval, read_rules.grant_for(paths), cards.ANY_COMMAND)
    if repository and repository.can_be_guarded():
        return _for_git(approval, repository, params, narrow=bool(narrow))
    if unbounded_git:
        return _with_grant(approval, Grant(_unique_key("once"), f"{label} (once)"), "nothing more")
    return approval


def for_permissions(
    requested: schema.PermissionProfile, reason: str | None, params: ThreadParams
) -> Approval:
    """Return the approval for the model's request for more access during the whole turn."""
    repository = _git_only_repository(requested, params)
    narrow = repository if repository in params.access.guarded else None
    description = narrow.grant_label if narrow else ", ".join(_describe_access(requested))
    opened = (path for _, path in _paths(requested))
    details = [
        ("Access", description),
        cards.credentials_warning(params.policy, opened),
        ("Reason", reason),
    ]
    approval = exact_match("Allow this access for the turn?", details, requested, description)
    if approval.grant.key not in params.granted and repository and repository.can_be_guarded():
        return _for_git(approval, repository, params, narrow=bool(narrow))
    return replace(approval, changes_files=_may_write(requested))


def for_file_change(
    request: schema.FileChangeApprovalParams, changes: Sequence[schema.FileUpdateChange]
) -> Approval:
    """Return the approval for a patch that writes outside the sandbox."""
    details: list[tuple[str, str | None]] = []
    paths = []
    for change in changes:
        moved = change["kind"].get("move_path")
        paths.append(change["path"] + (f" → {moved}" if moved else ""))
        details.append((change["kind"]["type"].capitalize(), f"{paths[-1]}\n{change['diff']}"))
    details += [
        ("Also write under", request.get("grantRoot")),
        ("Reason", request.get("reason")),
        (REMEMBERED, f"any change to {'this file' if len(paths) == 1 else 'these files'}"),
    ]
    scope = [sorted(paths), request.get("grantRoot")]
    return exact_match(cards.CHANGE_TITLE, details, scope, f"change {', '.join(paths)}")


def _for_git(
    approval: Approval, repository: Repository, params: ThreadParams, *, narrow: bool
) -> Approval:
    """Return the approval with the repository's git grant as the thing to remember.

    A `narrow` request asks for no more than that grant, so the grant also approves later ones.
    """
    key, label = repository.grant.key, repository.grant.label
    if not narrow:
        folder = cards.short_path(params.policy, repository.common_dir)
        what = f"only git in {folder}: commit, and delete or rewrite branches and history"
        return _with_grant(approval, Grant(_unique_key(key), label), what)
    held = next(filter(repository.is_granted_by, sorted(params.granted)), key)
    return _with_grant(approval, Grant(held, label), cards.ANY_COMMAND)


def _unique_key(key: str) -> str:
    """Return a grant key that no later request will match, so that a person sees each one.

    Codex cannot narrow a request, and the same git command may run another hook next time.
    """
    return f"{key}\0{os.urandom(8).hex()}"


def _with_grant(approval: Approval, grant: Grant, what: str) -> Approval:
    """Return the approval with another grant, and a line that says what it covers."""
    return Approval(approval.title, (*approval.details, (REMEMBERED, what)), grant)


def _repository(command_line: str, folder: str | None, params: ThreadParams) -> Repository | None:
    """Guess the repository that a command works on. The card shows what follows from the guess."""
    elsewhere = _CHANGES_FOLDER.search(command_line)
    return params.access.repository_containing(
        Path(folder or "/", elsewhere[1] if elsewhere else "")
    )


def _is_remembered_widely(requested: schema.PermissionProfile, params: ThreadParams) -> bool:
    """Return whether the request's grant would cover any command, and so must cover no host."""
    return bool(_git_only_repository(requested, params) or _read_only_paths(requested, params))


def _git_only_repository(
    requested: schema.PermissionProfile, params: ThreadParams
) -> Repository | None:
    """Return the repository if writing its git directories is all that the request adds."""
    read = (real_path(path) for mode, path in _paths(requested) if mode == "read")
    if _wants_network(requested) or not all(map(params.access.reading.allows, read)):
        return None
    return params.access.repository_for(
        {path for mode, path in _paths(requested) if mode != "read"}
    )


def _read_only_paths(requested: schema.PermissionProfile, params: ThreadParams) -> list[Path]:
    """Return the paths of a request that asks only to read, or none if it asks for more.

    Paths that hold credentials also give none, because a grant for these covers any command.
    """
    if _wants_network(requested) or any(mode != "read" for mode, _ in _paths(requested)):
        return []
    return cards.shareable_paths(params.policy, (path for _, path in _paths(requested)))


def _may_write(requested: schema.PermissionProfile) -> bool:
    """Return whether a request asks to write. One that names no access asks for all of it."""
    modes = {mode for mode, _ in _paths(requested)}
    return modes != {"read"} if modes else not _wants_network(requested)


def _wants_network(requested: schema.PermissionProfile) -> bool:
    return bool((requested.get("network") or {}).get("enabled"))


def _describe_access(requested: schema.PermissionProfile) -> Iterator[str]:
    if _wants_network(requested):
        yield cards.WHOLE_NETWORK
    yield from dict.fromkeys(cards.describe_access(mode, path) for mode, path in _paths(requested))


def _paths(requested: schema.PermissionProfile) -> Iterator[tuple[str, Path]]:
    """Yield the mode and path of each access that a request asks for.

    Codex can also name a pattern or a special place. Each of those counts as the whole disk.
    """
    for mode, name in _files(requested):
        if mode != "deny":
            yield mode, Path(name or "/")


def _files(requested: schema.PermissionProfile) -> Iterator[tuple[str, str | None]]:
    files = requested.get("fileSystem") or {}
    yield from (("read", path) for path in files.get("read") or ())
    yield from (("write", path) for path in files.get("write") or ())
    yield from (
        (entry["access"], entry["path"].get("path")) for entry in files.get("entries") or ()
    )
