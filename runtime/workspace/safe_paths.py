"""Opens files in a workspace safely, although the agent can swap any folder for a link."""

import hashlib
import os
import stat
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import IO

ATTACHMENTS = (".lastword", "attachments")


def folder_name(conversation: str) -> str:
    """Return a folder name that belongs to one conversation and does not reveal its address."""
    return "chat-" + hashlib.sha256(conversation.encode()).hexdigest()[:12]


def attachments_of(conversation: str) -> tuple[str, ...]:
    """Return the path parts from a workspace to one conversation's attachment folder."""
    return (*ATTACHMENTS, folder_name(conversation))


@contextmanager
def open_folder(root: Path, parts: Sequence[str], *, create: bool = False) -> Iterator[int]:
    """Open a folder under `root` without following links, and yield its file descriptor."""
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(root, os.O_DIRECTORY))
        for part in parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
            folder = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        yield folder


def open_regular_file(root: Path, relative: Path) -> IO[bytes]:
    """Open a file under `root` for reading, without following links.

    Raises `ValueError` for a pipe or a device, on which a read might never end.
    """
    with open_folder(root, relative.parts[:-1]) as folder:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = os.open(relative.name or ".", flags, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise ValueError("it is not a regular file")
    return os.fdopen(descriptor, "rb")


def open_without_links(path: Path) -> IO[bytes]:
    """Open a regular file by its absolute path, following no link in any part of the path."""
    return open_regular_file(Path("/"), path.relative_to("/"))


def copy(source: IO[bytes], target: IO[bytes], size: int) -> None:
    """Copy at most `size` bytes in chunks, even if the source grows meanwhile."""
    while chunk := source.read(min(size, 1 << 20)):
        size -= target.write(chunk)


def safe_name(name: str) -> str:
    """Return a file name of at most 255 bytes with no character special to a shell or a path."""
    runs = groupby(name, key=_is_plain)
    return (
        "".join("".join(run) if plain else "_" for plain, run in runs)[-60:].lstrip(".-") or "file"
    )


def _is_plain(char: str) -> bool:
    """Return whether a character may stay in a file name.

    Marks and joiners stay, because many scripts need them to write vowels and to spell.
    """
    kind = unicodedata.category(char)
    return kind[0] in "LMN" or kind == "So" or char in "_.-\u200c\u200d\u0f0b"


@lru_cache(maxsize=1024)
def lineage(path: Path) -> tuple[Path, ...]:
    """Return a path and each folder above it, the nearest first. This does not read the disk.

    `Path.parents` is slow, and the sandbox's rules ask about the same paths before every run.
    """
    return (path, *path.parents)


def is_inside(path: Path, *folders: Path) -> bool:
    """Return whether a path leads into one of these folders, however either is spelled.

    For example, macOS treats `.LASTWORD` and `.lastword` as the same folder.
    """
    ancestors = lineage(path if is_real(path) else real_path(path))
    return not (
        {*folders}.isdisjoint(ancestors) and _file_ids(folders).isdisjoint(_file_ids(ancestors))
    )


def _file_ids(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """Return the device and inode of each path that exists."""
    ids = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            ids.add((status.st_dev, status.st_ino))
    return ids


def real_path(path: str | Path) -> Path:
    """Resolve the links in a path. Unlike `Path.resolve`, this raises nothing on a loop."""
    return Path(os.path.realpath(path))


def is_real(path: Path) -> bool:
    """Return whether the path exists, is absolute and has no link or `..` in it."""
    try:
        has_link = any(stat.S_ISLNK(os.lstat(part).st_mode) for part in lineage(path))
    except (OSError, ValueError):
        return False
    return path.root == "/" and ".." not in path.parts and not has_link


def links_along(path: Path) -> list[Path]:
    """Return the location of every link that is followed when this path is resolved."""
    links: list[Path] = []
    targets = [path]
    for target in targets:
        for part in filter(os.path.islink, (target, *target.parents)):
            if (link := real_path(part.parent) / part.name) not in links:
                links.append(link)
                targets.append(link.parent / link.readlink())
    return links


def current_folder() -> Path:
    """Return the process's working directory, or `/` if that has been deleted."""
    try:
        return Path.cwd()
    except OSError:
        return Path("/")
