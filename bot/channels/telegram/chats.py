"""Which people and chats are allowed, and where a group went when it became a supergroup."""

import logging

from runtime.protocols.messages import Address
from runtime.support.memos import Memos

from ...settings import TelegramOptions

log = logging.getLogger(__name__)

NAME = "telegram"
ADDRESS_FORM = "telegram:CHAT or telegram:CHAT/TOPIC"
_MOVED = "telegram:moved:"
_GENERAL = 1  # a forum's first topic, which is written to as the chat itself
# Telegram puts these in `from` for every anonymous admin, every channel and its own service.
_SHARED_IDS = frozenset({1087968824, 136817688, 777000})


class Chats:
    """A group keeps its first id as its address, and so keeps its thread and its permission."""

    def __init__(self, options: TelegramOptions, memos: Memos) -> None:
        self._users = frozenset(options.allow_users) - _SHARED_IDS
        self._groups = frozenset(options.allow_groups)
        self._memos = memos
        self._new: dict[int, int] = {int(old): new for old, new in memos.under(_MOVED).items()}
        self._old = {new: old for old, new in self._new.items()}

    def allows_user(self, user: int) -> bool:
        return user in self._users

    def allows_chat(self, chat: int) -> bool:
        if chat > 0:
            return chat in self._users
        return not self._groups.isdisjoint((chat, self._old.get(chat), self._new.get(chat)))

    def address(self, chat: int, topic: int | None) -> Address:
        if chat < 0 and topic == _GENERAL:
            topic = None
        return Address(NAME, str(self._old.get(chat, chat)), str(topic) if topic else None)

    def current_id(self, address: Address) -> int:
        chat = int(address.chat)
        return self._new.get(chat, chat)

    def moved(self, old: int, new: int) -> None:
        if self._new.get(old) != new:
            log.info("Group %d became the supergroup %d.", old, new)
            self._new[old], self._old[new] = new, old
            self._memos.set(f"{_MOVED}{old}", new)
