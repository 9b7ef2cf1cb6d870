"""Tells real edits from those that Telegram reports for a new reaction or a link preview."""

import zlib

from ...runtime.utils.memos import Memos
from .addresses import NAME

_MESSAGES_PER_MEMO = 50  # keeps each write small, however long the chat is


class EditDeduplicator:
    """Remembers a checksum of each message's content, to detect edits that change nothing.

    The checksums are stored in memos, as `MESSAGE_ID:CHECKSUM:UPDATE_ID` entries.
    """

    def __init__(self, memos: Memos) -> None:
        self._memos = memos

    def is_new(self, chat: int, message_id: int, content: str, *, update: int, edit: bool) -> bool:
        """Record this version of a message, and return whether it should be processed.

        Asking again about the same update gives the same answer, so a batch can be retried.
        """
        checksum = zlib.crc32(content.encode(errors="replace"))
        memo = f"{NAME}:seen:{chat}:{message_id // _MESSAGES_PER_MEMO}"
        entries = (map(int, entry.split(":")) for entry in (self._memos.get(memo) or "").split())
        page = {stored_id: (crc, update_id) for stored_id, crc, update_id in entries}
        known = page.get(message_id)
        if edit and known and known[0] == checksum:
            return known[1] == update
        page[message_id] = (checksum, update)
        self._memos.set(
            memo,
            " ".join(
                f"{stored_id}:{crc}:{update_id}" for stored_id, (crc, update_id) in page.items()
            ),
        )
        return True

    def predates(self, chat: int, message_id: int) -> bool:
        """Return whether the message is older than the chat's stored checksums."""
        return bool(message_id < (self._memos.get(f"{NAME}:seen_from:{chat}") or 0))
