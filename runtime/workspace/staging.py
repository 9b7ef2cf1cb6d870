"""Keeps copies of the files that the agent sends, so that a retry sends the same content."""

import hashlib
import io
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from ..message_tool import BadCall
from ..utils import secrets
from ..utils.errors import LastwordError
from . import effective_policy
from .policy import Policy
from .safe_paths import copy, open_regular_file

KEEP_S = 7 * 24 * 3600  # /last can send a file again for this long.


class Staging:
    """The folder of outgoing files, each stored under the hash of its content."""

    def __init__(self, folder: Path, policy: Policy) -> None:
        self._folder = folder
        self._policy = policy

    def stage(self, workspace: Path, name: str, limit: int, guest_of: str | None = None) -> str:
        """Check that the agent may send a file, copy it, and return the copy's path.

        `guest_of` is the conversation, if the turn is a guest's. Raises `BadCall`.
        """
        try:
            path = (workspace / name).resolve(strict=True)
            policy = self._policy if guest_of is None else self._policy.for_guests(guest_of)
            root = next(filter(path.is_relative_to, (workspace, policy.temp)), None)
            if not root or policy.hides(path) or not _may_read(policy, workspace, path):
                raise BadCall("file_outside", path=name)
            with open_regular_file(root, path.relative_to(root)) as file:
                if not 0 < (size := os.fstat(file.fileno()).st_size) <= limit:
                    raise BadCall("file_size", path=name, limit=limit // 1_000_000)
                return str(self._store(file, size, name, check_secrets=True))
        except (OSError, ValueError, RuntimeError, LastwordError) as error:
            reason = getattr(error, "strerror", None) or error
            raise BadCall("file_unreadable", path=name, reason=reason) from None

    def existing(self, files: Sequence[str]) -> tuple[str, ...]:
        """Return those of these staged files that have not been pruned."""
        return tuple(file for file in files if Path(file).exists())

    def prune(self, unsent: Collection[str]) -> None:
        """Delete old copies, except those that the outbox has yet to send."""
        needed = {Path(file).parent for file in unsent}
        for folder in self._folder.glob("*"):
            # A scratch folder vanishes when its copy finishes.
            with suppress(FileNotFoundError):
                if folder not in needed and folder.stat().st_mtime < time.time() - KEEP_S:
                    shutil.rmtree(folder, ignore_errors=True)

    def add_checked(self, source: IO[bytes], size: int, name: str) -> Path:
        """Store a file from a worker or a conversation. Raises `BadCall` if it holds a secret."""
        return self._store(source, size, name, check_secrets=True)

    def add_bytes(self, content: bytes, name: str) -> Path:
        """Store content that Lastword or the agent has in memory, and return its path."""
        return self._store(io.BytesIO(content), len(content), name, check_secrets=False)

    def _store(self, source: IO[bytes], size: int, name: str, *, check_secrets: bool) -> Path:
        """Copy a stream into the staging folder.

        The copy is checked for secrets and not the source, which the agent can still change.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            with (fresh := Path(scratch, "copy")).open("w+b") as file:
                copy(source, file, size)
                file.flush()
                os.fsync(file.fileno())
                if check_secrets:
                    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                        if secrets.found_in(content):
                            raise BadCall("file_secret", path=name)
                file.seek(0)
                folder = self._folder / hashlib.file_digest(file, "sha256").hexdigest()[:24]
            folder.mkdir(exist_ok=True)
            return fresh.replace(folder / Path(name).name)


def remove_copy(path: Path) -> None:
    """Delete a staged file, and its folder unless that has the same content under another name."""
    path.unlink(missing_ok=True)
    with suppress(OSError):
        path.parent.rmdir()


def _may_read(policy: Policy, workspace: Path, path: Path) -> bool:
    """Return whether commands could read this file without an approval, as sending requires."""
    return effective_policy.resolve_policy(
        policy.with_workspace(workspace), workspace, (), None
    ).reading.allows(path)
