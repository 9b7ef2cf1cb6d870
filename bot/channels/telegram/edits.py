"""Tells a real edit from the ones that Telegram reports for a reaction or a link's preview."""

import zlib

from ...runtime.utils.memos import Memos
from .addresses import NAME

_PAGE = 50  # message numbers in one memo, so that a write stays small however long the chat is


class EditDeduplicator:
    """The last content of every message that was input, as `NUMBER:CHECKSUM:UPDATE` in memos."""

    def __init__(self, memos: Memos) -> None:
        self._memos = memos

    def is_new(self, chat: int, number: int, content: str, *, update: int, edit: bool) -> bool:
        """Notes this version. Asked again about the same update, it gives the same answer."""
        checksum = zlib.crc32(content.encode(errors="replace"))
        memo = f"{NAME}:seen:{chat}:{number // _PAGE}"
        entries = (map(int, each.split(":")) for each in (self._memos.get(memo) or "").split())
        page = {n: (crc, source) for n, crc, source in entries}
        known = page.get(number)
        if edit and known and known[0] == checksum:
            return known[1] == update
        page[number] = (checksum, update)
        self._memos.set(memo, " ".join(f"{n}:{crc}:{source}" for n, (crc, source) in page.items()))
        return True

    def predates(self, chat: int, number: int) -> bool:
        """Whether the message is older than all that is known, so that nobody can tell."""
        return bool(number < (self._memos.get(f"{NAME}:seen_from:{chat}") or 0))
