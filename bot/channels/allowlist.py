"""The people and groups that the settings list, as the built-in channels and commands see them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..runtime.types.channel import Result
from ..runtime.types.messages import Address, Role, Send
from ..runtime.types.text_channel import TextChannel


def split_ids(value: Any) -> Any:
    """One id, or "1001, 1002" as people type it in the environment, is a list too."""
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
    """Where events go that name no target. Failing an owner, a member, and never a guest."""
    member = None
    for person in people:
        if (found := role(str(person))) is Role.OWNER:
            return person
        if found is Role.MEMBER:
            member = member or person
    return member


class AllowlistChannel(TextChannel):
    """Stands for a built-in channel outside the bot, where its token or extra may be missing."""

    def __init__(
        self, name: str, address_form: str, users: Iterable[object], groups: Iterable[object]
    ) -> None:
        self.name = name
        self._address_form = address_form
        self._roles = listed_roles(users)
        self._groups = [Address(name, str(each)) for each in groups]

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
