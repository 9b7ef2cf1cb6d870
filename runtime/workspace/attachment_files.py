"""Stores a chat's attachments in a workspace, and detects whether the agent has edited one.

An attachment is saved as `.lastword/attachments/CONVERSATION/INPUT-DIGEST/NAME`. The digest is that
of its content, so any machine can tell from the path alone whether the agent has edited the file.
Releases up to 0.2.0 saved it as `.lastword/attachments/INPUT/NAME`, with no digest.
"""

import hashlib
import io
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO

from .safe_paths import ATTACHMENTS, attachments_of, open_folder, open_regular_file, safe_name

GITIGNORE = Path(ATTACHMENTS[0], ".gitignore")
_CURRENT_DEPTH, _OLD_DEPTH = len(ATTACHMENTS) + 3, len(ATTACHMENTS) + 2


def path_for(conversation: str, label: str, name: str, source: IO[bytes]) -> Path:
    """Return the path for a new attachment, relative to the workspace."""
    return Path(*attachments_of(conversation), f"{label}-{_digest(source)}", safe_name(name))


def short_path(path: Path) -> str:
    """Return an attachment's path inside its conversation's folder, which hides the machine's."""
    return f"{path.parent.name}/{path.name}"


def save(workspace: Path, relative: Path, source: IO[bytes]) -> Path:
    """Write an attachment and return its full path.

    An existing file is left alone, because the agent may have edited it.
    """
    if workspace_of(relative) != Path():
        raise ValueError(f"{relative} is not the path of an attachment")
    _write(workspace, GITIGNORE, io.BytesIO(b"*\n"))
    try:
        open_regular_file(workspace, relative).close()
    except (OSError, ValueError):
        source.seek(0)
        _write(workspace, relative, source)
    return workspace / relative


def folder_of(workspace: Path, conversation: str) -> Path:
    """Return the folder with all of a conversation's attachments in a workspace."""
    return workspace.joinpath(*attachments_of(conversation))


def remove_folder(folder: Path) -> None:
    """Delete a folder of `.lastword/attachments`, following no link. Raises `OSError`."""
    workspace = folder.parents[len(ATTACHMENTS)]
    with suppress(FileNotFoundError), open_folder(workspace, ATTACHMENTS) as attachments:
        if stat.S_ISDIR(os.lstat(folder.name, dir_fd=attachments).st_mode):
            shutil.rmtree(folder.name, dir_fd=attachments)
        else:
            os.unlink(folder.name, dir_fd=attachments)


def workspace_of(path: Path) -> Path | None:
    """Return the workspace that holds this attachment, or None for any other path."""
    for depth in (_CURRENT_DEPTH, _OLD_DEPTH):
        parts = path.parts[-depth:]
        if len(parts) == depth and parts[: len(ATTACHMENTS)] == ATTACHMENTS and ".." not in parts:
            return path.parents[depth - 1]
    return None


def has_digest(path: Path) -> bool:
    workspace = workspace_of(path)
    return workspace is not None and len(path.parts) - len(workspace.parts) == _CURRENT_DEPTH


def is_unedited(path: Path) -> bool:
    """Return whether this file is an attachment whose content still matches its digest."""
    workspace = workspace_of(path)
    if not workspace or not has_digest(path):
        return False
    try:
        with open_regular_file(workspace, path.relative_to(workspace)) as file:
            return path.parent.name.endswith(f"-{_digest(file)}")
    except (OSError, ValueError):
        return False


def _digest(source: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := source.read(1 << 20):
        digest.update(chunk)
    return digest.hexdigest()[:12]


def _write(workspace: Path, relative: Path, source: IO[bytes]) -> None:
    """Write a file through a temporary name, so that a link at the final name is not followed."""
    temporary = f".{os.urandom(8).hex()}"
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open_folder(workspace, relative.parts[:-1], create=True) as folder:
        try:
            with os.fdopen(os.open(temporary, flags, 0o644, dir_fd=folder), "wb") as file:
                shutil.copyfileobj(source, file)
            os.replace(temporary, relative.name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=folder)
