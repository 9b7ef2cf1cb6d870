"""Remembers every thread that an agent has opened for a conversation, so that all can be deleted.

The database knows only the threads that can still be continued. It does not know one that was
replaced, one whose turn was killed as it began, or one that is newer than a restored backup.
"""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..workspace.safe_paths import folder_name


class ThreadIndex:
    """A folder with one file for each conversation, which lists the ids of its threads."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, conversation: str, thread: str) -> None:
        """Record a thread. Call this before any of the conversation's text goes into it."""
        if thread not in self._read(conversation):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._file(conversation).open("a") as file:
                file.write(f"\n{thread}")  # A crash may have left half a line before it.

    def threads_of(self, conversations: Collection[str]) -> set[str]:
        return {thread for conversation in conversations for thread in self._read(conversation)}

    def remove(self, conversations: Collection[str]) -> None:
        for conversation in conversations:
            self._file(conversation).unlink(missing_ok=True)

    def _read(self, conversation: str) -> list[str]:
        with suppress(FileNotFoundError):
            return self._file(conversation).read_text().split()
        return []

    def _file(self, conversation: str) -> Path:
        return self._folder / folder_name(conversation)
