"""Copies the files that the agent sends, so that a retry sends what the agent meant."""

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

KEEP_S = 7 * 24 * 3600  # for /last


class Staging:
    def __init__(self, folder: Path, policy: Policy) -> None:
        self._folder = folder
        self._policy = policy

    def stage(self, workspace: Path, name: str, limit: int, guest_of: str | None = None) -> str:
        """Copy a file and return the copy's path, which is the same for the same content.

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
        return tuple(file for file in files if Path(file).exists())

    def prune(self, unsent: Collection[str]) -> None:
        needed = {Path(file).parent for file in unsent}
        for folder in self._folder.glob("*"):
            with suppress(FileNotFoundError):  # the scratch folder of a copy that just ended
                if folder not in needed and folder.stat().st_mtime < time.time() - KEEP_S:
                    shutil.rmtree(folder, ignore_errors=True)

    def add_from_worker(self, source: IO[bytes], size: int, name: str) -> Path:
        """A file that a worker has staged. Raises `BadCall`."""
        return self._store(source, size, name, check_secrets=True)

    def add_bytes(self, content: bytes, name: str) -> Path:
        return self._store(io.BytesIO(content), len(content), name, check_secrets=False)

    def _store(self, source: IO[bytes], size: int, name: str, *, check_secrets: bool) -> Path:
        """It is the copy that is vetted, since the agent can still change the source."""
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


def _may_read(policy: Policy, workspace: Path, path: Path) -> bool:
    """The agent can send only a file that its commands could read with no approval."""
    return effective_policy.resolve_policy(
        policy.with_workspace(workspace), workspace, (), None
    ).reading.allows(path)
