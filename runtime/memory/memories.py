"""Keeps each person's entries, and decides in which chats they may be read and changed."""

import unicodedata
from collections.abc import Iterable, MutableMapping

from ..channels import ChannelManager
from ..store.records import Memory
from ..types.messages import Address, Inbound
from ..types.notice import Notice
from ..utils import limits
from ..utils.secrets import MASK, scrub

_JOINERS = "\u200c\u200d"  # These are invisible, but emoji and several scripts need them.


class EntryRefused(Exception):
    """An entry cannot be saved. `notice` says why, to a person or to the model."""

    def __init__(self, notice: Notice) -> None:
        self.notice = notice


class Memories:
    """Everyone's memory. `enabled` is False if the bot has its own /remember or /memory."""

    def __init__(
        self, table: MutableMapping[str, Memory], channels: ChannelManager, *, enabled: bool
    ) -> None:
        self.enabled = enabled
        self._table = table
        self._channels = channels

    def owner(self, address: Address, inputs: Iterable[Inbound]) -> str | None:
        """Return the person whose memory may be used for this input in this chat, if any.

        A thread keeps what it has been told, so the chat must be one that can never become somebody
        else's too. `is_private` alone does not prove that: a custom channel may call every chat
        private, and a Matrix room can gain members.
        """
        channel, chat = self._channels[address], address.whole_chat
        person, *others = {inbound.person for inbound in inputs if inbound.person} or {chat}
        if others or not (self.enabled and channel.is_private(address)):
            return None
        own_chat = channel.private_chat(person.partition(":")[2])
        return person if chat == (own_chat.whole_chat if own_chat else person) else None

    def was_ever_used(self, person: str) -> bool:
        return person in self._table

    def entries(self, person: str) -> tuple[str, ...]:
        """Return the entries, oldest first, masking any secret that has become known since."""
        memory = self._table.get(person)
        return tuple(map(scrub, memory.entries)) if memory else ()

    def add(self, person: str, text: str, *, replacing: str | None = None) -> str | None:
        """Save an entry and return it, or None if the person has it already.

        The entry `replacing` is removed, unless `EntryRefused` is raised.
        """
        entry = as_entry(text)
        kept = tuple(other for other in self.entries(person) if other != replacing)
        is_new = entry not in kept
        if not entry:
            raise EntryRefused(Notice("memory_needs_text"))
        if MASK in entry:
            raise EntryRefused(Notice("memory_secret"))
        if len(entry) > limits.MEMORY_CHARS:
            raise EntryRefused(Notice("memory_too_long", {"count": str(limits.MEMORY_CHARS)}))
        if is_new and len(kept) >= limits.MEMORY_ENTRIES:
            raise EntryRefused(Notice("memory_full", {"count": str(limits.MEMORY_ENTRIES)}))
        self._table[person] = Memory((*kept, entry) if is_new else kept)
        return entry if is_new else None

    def remove(self, person: str, entry: str) -> None:
        kept = tuple(other for other in self.entries(person) if other != entry)
        self._table[person] = Memory(kept)


def as_entry(text: str) -> str:
    """Return text on one line, without secrets, and without characters that a person cannot see.

    The model must not be able to save more than its announcement shows.
    """
    visible = "".join(char for char in scrub(text) if not _is_hidden(char))
    return scrub(" ".join(visible.split()))


def _is_hidden(char: str) -> bool:
    is_control = unicodedata.category(char) in ("Cc", "Cf") and not char.isspace()
    # Unicode's tags and its supplementary variation selectors can spell out whole sentences.
    return (is_control and char not in _JOINERS) or "\U000e0000" <= char <= "\U000e0fff"
