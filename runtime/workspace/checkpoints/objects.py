"""Stores the contents of files, each once, under its digest."""

import hashlib
import os
import zlib
from collections.abc import Container
from pathlib import Path


def write_atomically(file: Path, content: bytes) -> None:
    """Replace a file, so that a kill leaves either its old content or all of the new."""
    temporary = file.with_name(f"{os.urandom(8).hex()}.tmp")
    try:
        temporary.write_bytes(content)
        temporary.replace(file)
    except OSError:
        temporary.unlink(missing_ok=True)
        raise


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


class Objects:
    """A folder of compressed contents."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def add(self, content: bytes) -> str:
        """Store the content, and return its digest."""
        file = self.folder / (digest := digest_of(content))
        if not (file.exists() and file.stat().st_size):  # A power cut can leave a file empty.
            write_atomically(file, zlib.compress(content, level=1))
        return digest

    def read(self, digest: str) -> bytes:
        """Return a content. Raises `OSError` if it is missing or damaged."""
        try:
            return zlib.decompress((self.folder / digest).read_bytes())
        except zlib.error as error:
            raise OSError(f"The copy {digest} is damaged.") from error

    def keep_only(self, digests: Container[str]) -> None:
        for file in self.folder.iterdir():
            if file.name not in digests:
                file.unlink()
