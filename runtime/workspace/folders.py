"""Reaches into a workspace, where the agent can swap any folder for a link at any moment."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

ATTACHMENTS = (".lastword", "attachments")


@contextmanager
def opened(root: Path, steps: Sequence[str], *, create: bool = False) -> Iterator[int]:
    """The descriptor of a folder under `root`. No link is followed, so none can lead outside."""
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(root, os.O_DIRECTORY))
        for step in steps:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(step, dir_fd=folder)
            folder = os.open(step, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        yield folder
