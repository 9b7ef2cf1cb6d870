"""Maps Telegram chats to conversation addresses, and decides which users and chats are allowed."""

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
_GENERAL = 1  # a forum's General topic, which shares the chat's own address
# Telegram uses these as the sender for all anonymous admins, all channels and its own service.
_SHARED_IDS = frozenset({1087968824, 136817688, 777000})


class TelegramChats:
    """Knows the allowed users and groups, which groups are forums, and which have migrated.

    A group gets a new id when it becomes a supergroup. Its address keeps the first id, so the
    conversation keeps its thread and its permission.
    """

    def __init__(
        self, options: TelegramOptions, memos: Memos, access: ChannelAccess | None = None
    ) -> None:
        """Without `access`, only the allowlists in the settings are consulted."""
        self.update_allowlists(options)
        self._access = access
        self._memos = memos
        self._new_ids: dict[int, int] = {
            int(old): new for old, new in memos.under(MOVED_MEMO).items()
        }
        self._old_ids = {new: old for old, new in self._new_ids.items()}

    def update_allowlists(self, options: TelegramOptions) -> None:
        self.roles = listed_roles(user for user in options.allow_users if user not in _SHARED_IDS)
        self.groups = options.allow_groups

    def allows_user(self, user: int) -> bool:
        return (
            bool(self._access.role(f"{NAME}:{user}")) if self._access else str(user) in self.roles
        )

    def allows_sender(self, user: int, chat: int) -> bool:
        """Return whether a user may write in a chat, provided that the chat is allowed."""
        if self._access:
            return self._access.admits(f"{NAME}:{user}", self.address(chat, None))
        return self.allows_user(user)

    def is_visitor(self, user: int) -> bool:
        return bool(user > 0 and self._access and self._access.is_visitor(f"{NAME}:{user}"))

    def first_owner(self) -> Address | None:
        """Return the private chat that receives the events that name no target."""
        users = (Address(NAME, user) for user in self.roles)
        return first_owner(users, self._access.role) if self._access else next(users, None)

    def allows_chat(self, chat: int) -> bool:
        """Return whether a chat is allowed.

        Private chats have positive ids, and groups negative.
        """
        if chat > 0:
            return self.allows_user(chat)
        if self._access and (decided := self._access.chat(self.address(chat, None))) is not None:
            return decided
        return not {chat, self._old_ids.get(chat), self._new_ids.get(chat)}.isdisjoint(self.groups)

    def preprocess_command(self, command: str, chat: int, user: int, name: str) -> str:
        """Apply an invitation code or an owner's /allow, before the sender is authorized."""
        if not self._access or user in _SHARED_IDS:
            return command
        address = self.address(chat, None)
        return self._access.preprocess_command(
            command, address, f"{NAME}:{user}", name, private=chat > 0
        )

    def address(self, chat: int, topic: int | None) -> Address:
        if chat < 0 and topic == _GENERAL:
            topic = None
        return Address(NAME, str(self._old_ids.get(chat, chat)), str(topic) if topic else None)

    def current_id(self, address: Address) -> int:
        """Return the id to send to, which differs from the address once a group has migrated."""
        chat = int(address.chat)
        return self._new_ids.get(chat, chat)

    def record_forum(self, chat: int, is_forum: bool) -> None:
        if is_forum != bool(self._memos.get(f"{_FORUM_MEMO}{chat}")):
            self._memos.set(f"{_FORUM_MEMO}{chat}", is_forum or None)

    def general_topic(self, chat: int) -> int | None:
        """Return the id of a forum's General topic. A send must omit it, but typing needs it."""
        return _GENERAL if self._memos.get(f"{_FORUM_MEMO}{chat}") else None

    def record_migration(self, old: int, new: int) -> None:
        """Remember that the group `old` has become the supergroup `new`."""
        if self._new_ids.get(old) != new:
            log.info("Group %d became the supergroup %d.", old, new)
            self._new_ids[old], self._old_ids[new] = new, old
            self._memos.set(f"{MOVED_MEMO}{old}", new)
