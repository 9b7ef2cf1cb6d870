"""Tells real edits from those that Telegram reports for a new reaction or a link preview."""

import zlib
from collections.abc import Callable, Collection

from ...runtime.utils.memos import Memos
from .addresses import NAME

_DELETED_MEMO = f"{NAME}:deleted_until:"  # by chat: the id of its last forgotten message
_MESSAGES_PER_MEMO = 50  # keeps each write small, however long the chat is
_MEMOS_PER_CHAT = 100  # memos stay in memory, so the oldest are deleted
_VISITOR_MESSAGES = 20  # a visitor has only one memo, with their latest


class EditDeduplicator:
    """Remembers a checksum of each message's content, to detect edits that change nothing.

    The checksums are stored in memos, as `MESSAGE_ID:CHECKSUM:UPDATE_ID` entries.
    """

    def __init__(self, memos: Memos, is_visitor: Callable[[int], bool]) -> None:
        self._is_visitor = is_visitor
        self._memos = memos

    def is_new(self, chat: int, message_id: int, content: str, *, update: int, edit: bool) -> bool:
        """Record this version of a message, and return whether it should be processed.

        Asking again about the same update gives the same answer, so a batch can be retried.
        """
        if edit and message_id <= (self._memos.get(f"{_DELETED_MEMO}{chat}") or 0):
            return False
        checksum = zlib.crc32(content.encode(errors="replace"))
        is_visitor, latest = self._is_visitor(chat), f"{NAME}:seen:{chat}:latest"
        memo = latest if is_visitor else f"{NAME}:seen:{chat}:{message_id // _MESSAGES_PER_MEMO}"
        page = self._read(memo)
        if edit:
            as_visitor = self._read(latest)  # The person may have been admitted by name since.
            known = page.get(message_id) or as_visitor.get(message_id)
            if known and known[0] == checksum:
                return known[1] == update
            if len(as_visitor) == _VISITOR_MESSAGES and message_id < min(as_visitor):
                return False  # It may be unchanged.
        if not (page or is_visitor):
            self._make_room(chat)
        page[message_id] = (checksum, update)
        if is_visitor:
            page = dict(sorted(page.items())[-_VISITOR_MESSAGES:])
        self._memos.set(
            memo,
            " ".join(
                f"{stored_id}:{crc}:{update_id}" for stored_id, (crc, update_id) in page.items()
            ),
        )
        return True

    def _make_room(self, chat: int) -> None:
        """Delete a chat's oldest memos, if a new one would be over the limit."""
        names = self._memos.under(f"{NAME}:seen:{chat}:")
        newest_first = sorted(filter(str.isdigit, names), key=int, reverse=True)
        delete_checksums(self._memos, str(chat), newest_first[_MEMOS_PER_CHAT - 1 :])

    def _read(self, memo: str) -> dict[int, tuple[int, int]]:
        """Return the checksum and update id of each message in a memo."""
        entries = (map(int, entry.split(":")) for entry in (self._memos.get(memo) or "").split())
        return {stored_id: (crc, update_id) for stored_id, crc, update_id in entries}

    def predates(self, chat: int, message_id: int) -> bool:
        """Return whether the message is older than the chat's stored checksums."""
        return bool(message_id < (self._memos.get(f"{NAME}:seen_from:{chat}") or 0))


def delete_checksums(memos: Memos, chat: str, only: Collection[str] | None = None) -> None:
    """Delete a chat's checksums, and have every later version of those messages ignored.

    Otherwise a reaction to one would count as an edit, and bring its text back. `only` names the
    memos to delete, if not all.
    """
    prefix, key = f"{NAME}:seen:{chat}:", f"{_DELETED_MEMO}{chat}"
    pages = {
        name: page for name, page in memos.under(prefix).items() if only is None or name in only
    }
    if ids := [int(entry.partition(":")[0]) for page in pages.values() for entry in page.split()]:
        memos.set(key, max(memos.get(key) or 0, *ids))
    for name in pages:
        memos.set(prefix + name, None)
