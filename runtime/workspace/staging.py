"""Copies the files that the agent sends, so that a retry sends what the agent meant."""

import hashlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from runtime.support import limits, secrets
from runtime.turn.message_tool import BadCall
from runtime.workspace.folders import opened
from runtime.workspace.policy import Policy

KEEP_S = 7 * 24 * 3600  # for /last


class Staging:
    def __init__(self, folder: Path, policy: Policy) -> None:
        self._folder = folder
        self._policy = policy

    def stage(self, workspace: Path, name: str) -> str:
        """The copy's path, which is the same for the same content. Raises `BadCall`."""
        try:
            path = (workspace / name).resolve(strict=True)
            root = next(filter(path.is_relative_to, (workspace, self._policy.temp)), None)
            if not root or self._policy.hides(path):
                raise BadCall("file_outside", path=name)
            content = _read(root, path.relative_to(root))
            if not 0 < len(content) <= limits.FILE_BYTES:
                raise BadCall("file_size", path=name, limit=limits.FILE_BYTES // 1_000_000)
            if secrets.found_in(content):
                raise BadCall("file_secret", path=name)
            return str(self.keep(content, Path(name).name))
        except (OSError, ValueError, RuntimeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise BadCall("file_unreadable", path=name, reason=reason) from None

    def still_kept(self, files: Sequence[str]) -> tuple[str, ...]:
        return tuple(each for each in files if Path(each).exists())

    def sweep(self, unsent: Collection[str]) -> None:
        needed = {Path(each).parent for each in unsent}
        for folder in self._folder.glob("*"):
            if folder not in needed and folder.stat().st_mtime < time.time() - KEEP_S:
                shutil.rmtree(folder, ignore_errors=True)

    def keep(self, content: bytes, name: str) -> Path:
        folder = self._folder / hashlib.sha256(content).hexdigest()[:24]
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        return Path(file.name).replace(folder / name)


def _read(root: Path, relative: Path) -> bytes:
    with opened(root, relative.parts[:-1]) as folder:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(relative.name or ".", flags, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError("it is not a regular file")
    with os.fdopen(descriptor, "rb") as file:
        return file.read(limits.FILE_BYTES + 1)
