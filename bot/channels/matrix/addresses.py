"""Which room an address means, and who and what is allowed.

A person's first direct chat goes by their id, so it can be named before it exists and outlives
its room. Every other room goes by its own id. A thread is a topic, named by its first event.
"""

import re
from dataclasses import dataclass

from ...runtime.types.channel import ChannelAccess
from ...runtime.types.messages import Address
from ...runtime.utils.memos import Memos
from .config import MatrixOptions

NAME = "matrix"
ADDRESS_FORM = "matrix:@USER:SERVER, matrix:!ROOM or matrix:!ROOM/$THREAD"
EVENT_ID = re.compile(r"\$[!-~]{1,254}")

_DIRECT = "matrix:direct:"  # memos: a room's one other member
_FIRST = "matrix:first:"  # and a person's first direct chat


@dataclass(frozen=True, slots=True)
class Room:
    members: dict[str, str]  # joined or invited, each with a name
    encrypted: bool = True
    name: str | None = None
    replaced: bool = False  # by an upgrade


class MatrixRooms:
    def __init__(
        self, options: MatrixOptions, memos: Memos, door: ChannelAccess | None = None
    ) -> None:
        """With no `door`, only the settings count."""
        self.options = options
        self._memos = memos
        self._door = door

    def allows_person(self, user: str) -> bool:
        if self._door:
            return bool(self._door.role(f"{NAME}:{user}"))
        return user in self.options.allow_users

    def _is_group(self, room: str) -> bool:
        decided = self._door.chat(Address(NAME, room)) if self._door else None
        return room in self.options.allow_rooms if decided is None else decided

    def resolve(self, address: Address) -> Address | None:
        if address.channel != NAME or (address.topic and not EVENT_ID.fullmatch(address.topic)):
            return None
        if person := self.person(address.chat):
            is_first = self._memos.get(_FIRST + person) == address.chat
            found = Address(NAME, person, address.topic) if is_first else address
            return found if self.allows_person(person) else None
        return address if self._is_group(address.chat) else None

    def person(self, chat: str) -> str | None:
        """Whose direct chat it is."""
        if chat.startswith("@"):
            return chat
        return None if self._is_group(chat) else self._memos.get(_DIRECT + chat)

    def room(self, address: Address) -> str | None:
        """None for a person who has no direct chat yet."""
        chat = address.chat
        room: str | None = self._memos.get(_FIRST + chat) if chat.startswith("@") else chat
        return room

    def note(self, room: str, state: Room) -> None:
        """A room is a direct chat only while it holds the bot and one allowed person."""
        others = [each for each in state.members if each != self.options.user]
        is_direct = len(others) == 1 < len(state.members) and not state.replaced
        is_direct = is_direct and self.allows_person(others[0]) and not self._is_group(room)
        person = others[0] if is_direct else None
        if person == (before := self._memos.get(_DIRECT + room)):
            return
        self._memos.set(_DIRECT + room, person)
        if before and self._memos.get(_FIRST + before) == room:
            self._memos.set(_FIRST + before, None)
        if person and not self._memos.get(_FIRST + person):
            self._memos.set(_FIRST + person, room)
