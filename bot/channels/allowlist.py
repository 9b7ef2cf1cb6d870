"""Interprets the lists of allowed people and groups in the built-in channels' settings."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..runtime.types.channel import Result
from ..runtime.types.messages import Address, Role, Send
from ..runtime.types.text_channel import TextChannel


def split_ids(value: Any) -> Any:
    """Turn a single id, or text such as "1001, 1002" from the environment, into a list."""
    if isinstance(value, str):
        return [part.strip("'\"") for part in value.strip("[] ").replace(",", " ").split()]
    return [value] if isinstance(value, int) else value


def listed_roles(users: Iterable[object]) -> dict[str, Role]:
    """Return the role of each id in an allowlist: the first is the owner, the rest are members."""
    roles: dict[str, Role] = {}
    for user in users:
        roles.setdefault(str(user), Role.MEMBER if roles else Role.OWNER)
    return roles


def first_owner(people: Iterable[Address], role: Callable[[str], Role | None]) -> Address | None:
    """Return the first owner among `people`, or else the first member, but never a guest.

    This person receives the events that name no target.
    """
    member = None
    for person in people:
        if (found := role(str(person))) is Role.OWNER:
            return person
        if found is Role.MEMBER:
            member = member or person
    return member


class AllowlistChannel(TextChannel):
    """A channel that knows who is allowed, but cannot send or receive.

    Commands that run outside the bot use it, because the real channel's token or libraries may be
    missing there.
    """

    def __init__(
        self, name: str, address_form: str, users: Iterable[object], groups: Iterable[object]
    ) -> None:
        self.name = name
        self._address_form = address_form
        self._roles = listed_roles(users)
        self._groups = [Address(name, str(group)) for group in groups]

    @property
    def address_form(self) -> str:
        return self._address_form

    def role(self, person: str) -> Role | None:
        return self._roles.get(person)

    def people(self) -> Sequence[str]:
        return list(self._roles)

    def groups(self) -> Sequence[Address]:
        return self._groups

    async def show(self, address: Address, message: Send, key: str) -> Result:
        raise NotImplementedError
