"""Keeps the files that a model can send by a short path, without having any access to the machine.

They are the files that tools return and, in the assistant profile, the chat's attachments. Each
conversation has a folder of its own, in the layout of `attachment_files`.
"""

import io
import os
import re
import shutil
import time
from pathlib import Path

from ..message_tool import BadCall
from ..types.extensions import File
from . import attachment_files
from .safe_paths import ATTACHMENTS, attachments_of, open_regular_file
from .staging import KEEP_S, Staging

_TOOL = "tool"  # the label of a tool's file, where an attachment has its input's id
_SHORT_PATH = re.compile(r"([\w-]+)-[0-9a-f]{12}/[^/]+")


def is_from_a_tool(name: str) -> bool:
    """Return whether this is the short path of a file that a tool returned."""
    return bool((match := _SHORT_PATH.fullmatch(name)) and match[1] == _TOOL)


class ConversationFiles:
    """The files under `folder`, which is also the workspace of the assistant profile."""

    def __init__(self, folder: Path, staging: Staging) -> None:
        self.folder = folder
        self._staging = staging

    def add(self, conversation: str, file: File) -> str:
        """Save a file that a tool returned, and return the short path by which to send it."""
        source = io.BytesIO(file.content)
        relative = attachment_files.path_for(conversation, _TOOL, file.name, source)
        path = attachment_files.save(self.folder, relative, source)
        os.utime(path.parent)  # An older copy must not be pruned now.
        return attachment_files.short_path(path)

    def stage(self, conversation: str, name: str, limit: int) -> str:
        """Copy one of this conversation's files for sending, as `Staging.stage` does.

        Every other path gets the same `BadCall`, which does not reveal whether it exists.
        """
        try:
            if not _SHORT_PATH.fullmatch(name):
                raise FileNotFoundError(name)
            file = open_regular_file(self.folder, Path(*attachments_of(conversation), name))
        except (OSError, ValueError):
            raise BadCall("file_unknown", path=name) from None
        with file:
            if not 0 < (size := os.fstat(file.fileno()).st_size) <= limit:
                raise BadCall("file_size", path=name, limit=limit // 1_000_000)
            try:
                return str(self._staging.add_checked(file, size, name))
            except OSError as error:
                raise BadCall("file_unreadable", path=name, reason=error.strerror) from None

    def prune(self) -> None:
        """Delete old files of tools. An attachment is deleted with the input that it came with."""
        for folder in self.folder.joinpath(*ATTACHMENTS).glob(f"*/{_TOOL}-*"):
            if folder.stat().st_mtime < time.time() - KEEP_S:
                shutil.rmtree(folder, ignore_errors=True)
