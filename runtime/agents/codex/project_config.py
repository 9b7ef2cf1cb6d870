"""Controls what Codex loads from a repository: AGENTS.md always, `.codex` only if trusted."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ...utils.errors import LastwordError
from ...workspace import repositories
from ...workspace.read_rules import ReadRules
from .launch import NEUTRAL_FOLDER
from .sandbox import CodexSandbox
from .schema import Json


def _readable_instructions(
    sandbox: CodexSandbox, config: Json, workspace: Path, reading: ReadRules
) -> tuple[list[Path], Json]:
    """Return the AGENTS.md files that Codex will read, and the config that leaves out the rest.

    Codex reads them through the sandbox, and fails the turn if one is denied.
    """
    files = [*_instruction_files(config, workspace)]
    for file in files:
        _require_readable(file, sandbox)
    unreadable = [file for file in files if not reading.allows(file.resolve())]
    if not unreadable:
        return files, {}
    for link in filter(Path.is_symlink, unreadable if sandbox.policy.guest_of is None else ()):
        raise LastwordError(
            f"{link} leads to {link.resolve()}, which commands may not read. "
            "Remove the link, or add that file to agent.readable."
        )
    local = [file for file in files if file.parent == workspace and file not in unreadable]
    return local, {"project_root_markers": []}  # With no marker, Codex looks in no folder above.


def thread_params(
    sandbox: CodexSandbox, config: Json, workspace: Path, reading: ReadRules
) -> tuple[str, Json]:
    """Return the folder in which to open a thread, and its project config.

    Codex trusts a folder that has no trust level, so the config always sets one. Codex drops the
    AGENTS.md of a thread that opens in an untrusted folder, but not of one that moves there, so
    such a thread opens in `/`. Raises `LastwordError`.
    """
    instructions, overrides = _readable_instructions(sandbox, config, workspace, reading)
    if not instructions:
        overrides = {"project_doc_max_bytes": 0}  # The search is slow.
    elif not overrides and config.get("project_root_markers") in (None, [".git"]):
        # Codex starts a sandbox for each place in which it looks for a marker, so it gets one only
        # if a repository lies above. The sandbox's empty .git in the workspace must not match it.
        repository = repositories.find_enclosing(workspace)
        is_subfolder = repository and repository.top != workspace
        overrides["project_root_markers"] = [".git/HEAD"] if is_subfolder else []
    if sandbox.options.trust_projects and trusted_as(config, workspace):
        return str(workspace), overrides | {
            "projects": {str(workspace): {"trust_level": "trusted"}}
        }
    folders = (workspace, *workspace.parents[:-1])
    overrides["projects"] = {str(folder): {"trust_level": "untrusted"} for folder in folders}
    return NEUTRAL_FOLDER if instructions else str(workspace), overrides


def trusted_as(config: Json, workspace: Path) -> Path | None:
    """Return the folder through which Codex's own config trusts this workspace, if any."""
    folders = [workspace]
    if repository := repositories.find_enclosing(workspace):
        folders += [repository.top, repository.common_dir.parent]
    for folder in folders:
        if level := ((config.get("projects") or {}).get(str(folder)) or {}).get("trust_level"):
            return folder if level == "trusted" else None
    return None


def _instruction_files(config: Json, workspace: Path) -> Iterator[Path]:
    """Yield the AGENTS.md files that Codex would load for this workspace."""
    if config.get("project_doc_max_bytes") == 0:
        return
    names = [
        "AGENTS.override.md",
        "AGENTS.md",
        *(config.get("project_doc_fallback_filenames") or ()),
    ]
    folders = [workspace, *workspace.parents]
    markers = config.get("project_root_markers")
    if markers in (None, [".git"]):
        top = (
            repository.top if (repository := repositories.find_enclosing(workspace)) else workspace
        )
    else:
        marked = (
            folder for folder in folders if any(os.path.lexists(folder / m) for m in markers or ())
        )
        top = next(marked, workspace)
    for folder in folders[: folders.index(top) + 1]:
        yield from [folder / name for name in names if os.path.lexists(folder / name)][:1]


def _require_readable(file: Path, sandbox: CodexSandbox) -> None:
    """Raise `LastwordError`, with the cause, if Codex would fail to read this file."""
    try:
        found = file.stat()
        # In the sandbox, even root is bound by a file's mode.
        allowed = stat.S_IRUSR if found.st_uid == os.geteuid() else stat.S_IRGRP | stat.S_IROTH
        if not stat.S_ISREG(found.st_mode):
            cause = "it is not a file"
        elif sandbox.policy.mode != "off" and sandbox.hides(file):
            cause = "it leads to a file that is hidden from the agent"
        elif not (found.st_mode & allowed and os.access(file, os.R_OK)):
            cause = "permission denied"
        else:
            return
    except OSError as error:
        cause = f"its link is broken ({error.strerror})"
    raise LastwordError(f"{file} cannot be read: {cause}. Fix or remove it.")
