"""Maps Matrix rooms to conversation addresses, and decides which users and rooms are allowed.

A person's first direct chat is addressed by their user id, so it can be named before it exists and
it outlives its room. Every other room is addressed by its room id. A thread is a topic, identified
by its first event.
"""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...runtime.types.channel import ChannelAccess
from ...runtime.types.messages import Address
from ...runtime.utils.memos import Memos
from .config import MatrixOptions

if TYPE_CHECKING:
    from ...runtime.access.roles import AccessControl

NAME = "matrix"
ADDRESS_FORM = "matrix:@USER:SERVER, matrix:!ROOM or matrix:!ROOM/$THREAD"
EVENT_ID = re.compile(r"\$[!-~]{1,254}")

_DIRECT_MEMO = "matrix:direct:"  # by room: its only member besides the bot
_FIRST_MEMO = "matrix:first:"  # by user: the room of their first direct chat


@dataclass(frozen=True, slots=True)
class RoomState:
    """The parts of a room's state that the channel needs."""

    members: dict[str, str]  # the display name of each joined or invited user
    encrypted: bool = True
    name: str | None = None
    replaced: bool = False  # a room upgrade has replaced it


class MatrixRooms:
    """Knows the allowed users and rooms, and which rooms are direct chats."""

    def __init__(
        self,
        options: MatrixOptions,
        memos: Memos,
        access: "ChannelAccess | AccessControl | None" = None,
    ) -> None:
        """Without `access`, only the allowlists in the settings are consulted."""
        self.options = options
        self._memos = memos
        self._access = access

    def allows_person(self, user: str) -> bool:
        if self._access:
            return bool(self._access.role(f"{NAME}:{user}"))
        return user in self.options.allow_users

    def is_visitor(self, user: str) -> bool:
        return bool(self._access and self._access.is_visitor(f"{NAME}:{user}"))

    def allows_sender(self, user: str, room: str) -> bool:
        """Return whether a user may write in a room. A visitor may only in their direct chats."""
        if not (self._access and self.is_visitor(user)):
            return self.allows_person(user)
        address = self.resolve(Address(NAME, room)) if self.direct_user(room) == user else None
        return bool(address and self._access.admits(f"{NAME}:{user}", address))

    def count_direct(self, user: str) -> int:
        return sum(person == user for person in self._memos.under(_DIRECT_MEMO).values())

    def is_visitors_group(self, room: str, state: RoomState) -> bool:
        """Return whether this is a group of visitors, in which the bot would answer nobody."""
        others = [user for user in state.members if user != self.options.user]
        if len(others) < 2 or self._is_group(room):
            return False
        allowed = [user for user in others if self.allows_person(user)]
        return bool(allowed) and all(map(self.is_visitor, allowed))

    def _is_group(self, room: str) -> bool:
        decided = self._access.chat(Address(NAME, room)) if self._access else None
        return room in self.options.allow_rooms if decided is None else decided

    def resolve(self, address: Address) -> Address | None:
        """Return the canonical address of a conversation, or None if it is not allowed."""
        if address.channel != NAME or (address.topic and not EVENT_ID.fullmatch(address.topic)):
            return None
        if person := self.direct_user(address.chat):
            is_first = self._memos.get(_FIRST_MEMO + person) == address.chat
            found = Address(NAME, person, address.topic) if is_first else address
            return found if self.allows_person(person) else None
        return address if self._is_group(address.chat) else None

    def direct_user(self, chat: str) -> str | None:
        """Return the user whose direct chat this is, or None if it is not a direct chat."""
        if chat.startswith("@"):
            return chat
        return None if self._is_group(chat) else self._memos.get(_DIRECT_MEMO + chat)

    def room_id(self, address: Address) -> str | None:
        """Return the room for an address, or None for a person who has no direct chat yet."""
        chat = address.chat
        room: str | None = self._memos.get(_FIRST_MEMO + chat) if chat.startswith("@") else chat
        return room

    def update(self, room: str, state: RoomState) -> None:
        """Record whether a room is a direct chat, with only the bot and one allowed user."""
        others = [user for user in state.members if user != self.options.user]
        is_direct = len(others) == 1 < len(state.members) and not state.replaced
        is_direct = is_direct and self.allows_person(others[0]) and not self._is_group(room)
        person = others[0] if is_direct else None
        if person == (before := self._memos.get(_DIRECT_MEMO + room)):
            return
        self._memos.set(_DIRECT_MEMO + room, person)
        if before and self._memos.get(_FIRST_MEMO + before) == room:
            self._memos.set(_FIRST_MEMO + before, None)
        if person and not self._memos.get(_FIRST_MEMO + person):
            self._memos.set(_FIRST_MEMO + person, room)
