"""Which people and chats are allowed, which groups are forums, and where a group has moved."""

import logging

from ...runtime.types.channel import ChannelAccess
from ...runtime.types.messages import Address
from ...runtime.utils.memos import Memos
from ..allowlist import first_owner, listed_roles
from .config import TelegramOptions

log = logging.getLogger(__name__)

NAME = "telegram"
ADDRESS_FORM = "telegram:CHAT or telegram:CHAT/TOPIC"
MOVED_MEMO = "telegram:moved:"
_FORUM_MEMO = "telegram:forum:"
_GENERAL = 1  # a forum's first topic, which is written to as the chat itself
# Telegram puts these in `from` for every anonymous admin, every channel and its own service.
_SHARED_IDS = frozenset({1087968824, 136817688, 777000})


class TelegramChats:
    """A group keeps its first id as its address, and so keeps its thread and its permission."""

    def __init__(
        self, options: TelegramOptions, memos: Memos, door: ChannelAccess | None = None
    ) -> None:
        """With no `door`, only the settings count."""
        self.update_allowlists(options)
        self._door = door
        self._memos = memos
        self._new: dict[int, int] = {int(old): new for old, new in memos.under(MOVED_MEMO).items()}
        self._old = {new: old for old, new in self._new.items()}

    def update_allowlists(self, options: TelegramOptions) -> None:
        self.roles = listed_roles(user for user in options.allow_users if user not in _SHARED_IDS)
        self.groups = options.allow_groups

    def allows_user(self, user: int) -> bool:
        return bool(self._door.role(f"{NAME}:{user}")) if self._door else str(user) in self.roles

    def first_owner(self) -> Address | None:
        users = (Address(NAME, user) for user in self.roles)
        return first_owner(users, self._door.role) if self._door else next(users, None)

    def allows_chat(self, chat: int) -> bool:
        if chat > 0:
            return self.allows_user(chat)
        if self._door and (decided := self._door.chat(self.address(chat, None))) is not None:
            return decided
        return not {chat, self._old.get(chat), self._new.get(chat)}.isdisjoint(self.groups)

    def preprocess_command(self, command: str, chat: int, user: int, name: str) -> str:
        if not self._door or user in _SHARED_IDS:
            return command
        address = self.address(chat, None)
        return self._door.preprocess_command(
            command, address, f"{NAME}:{user}", name, private=chat > 0
        )

    def address(self, chat: int, topic: int | None) -> Address:
        if chat < 0 and topic == _GENERAL:
            topic = None
        return Address(NAME, str(self._old.get(chat, chat)), str(topic) if topic else None)

    def current_id(self, address: Address) -> int:
        chat = int(address.chat)
        return self._new.get(chat, chat)

    def note_forum(self, chat: int, is_forum: bool) -> None:
        if is_forum != bool(self._memos.get(f"{_FORUM_MEMO}{chat}")):
            self._memos.set(f"{_FORUM_MEMO}{chat}", is_forum or None)

    def general_topic(self, chat: int) -> int | None:
        """Return the id of a forum's General topic. A send must omit it, but typing needs it."""
        return _GENERAL if self._memos.get(f"{_FORUM_MEMO}{chat}") else None

    def moved(self, old: int, new: int) -> None:
        if self._new.get(old) != new:
            log.info("Group %d became the supergroup %d.", old, new)
            self._new[old], self._old[new] = new, old
            self._memos.set(f"{MOVED_MEMO}{old}", new)
