"""Who may chat, where, and in which role.

Each channel says whom its settings list. `[access]` names the owners and guests among them. Over
both lies what owners decided from the chat, until the settings say something new of that person.
"""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace

from pydantic import TypeAdapter

from ..config import AccessOptions
from ..types.channel import Channel
from ..types.messages import Address, Inbound, Kind, Role
from ..utils.clock import Clock
from ..utils.memos import Memos

_PERSON, _GROUP, _SEEN = "access:person:", "access:group:", "access:seen:"


@dataclass(frozen=True, slots=True)
class _Decision:
    """An owner's, with what the settings said at the time."""

    role: Role | None  # None if they were removed
    at: float
    chat: str | None  # their private one, which opens and closes with them
    listed: bool
    named: Role | None  # in `[access]`


class AccessControl:
    def __init__(
        self, channels: Iterable[Channel], options: AccessOptions, memos: Memos, clock: Clock
    ) -> None:
        self.options = options
        self.changed: Callable[[], None] = lambda: None  # someone may have lost a right
        self._channels = {each.name: each for each in channels}
        self._memos = memos
        self._clock = clock
        self._people = TypeAdapter(dict[str, _Decision]).validate_python(memos.under(_PERSON))
        self._groups = memos.under(_GROUP)  # each has `allowed`, `listed` and `name`
        self._seen = memos.under(_SEEN)  # each has `name` and `chat`

    # People

    def role(self, person: str) -> Role | None:
        """`person` is `CHANNEL:ID`. None if they are not allowed."""
        channel, own_id = self._split(person)
        if not channel:
            return None
        if decision := self._standing(person):
            return decision.role
        if not (role := channel.role(own_id)):
            return None
        if role is Role.OWNER and self.options.owners and own_id in channel.people():
            role = Role.MEMBER  # it was only the default
        return self._named(person) or role

    def people(self) -> dict[str, Role]:
        """All who are allowed by name, the owners first."""
        listed = (f"{name}:{id}" for name, each in self._channels.items() for id in each.people())
        known = (*self.options.owners, *listed, *self.options.guests, *self._people)
        roles = {person: role for person in known if (role := self.role(person))}
        return dict(sorted(roles.items(), key=lambda each: [*Role].index(each[1])))

    def owners(self) -> list[str]:
        return [person for person, role in self.people().items() if role is Role.OWNER]

    def name(self, person: str) -> str | None:
        """The one that they last wrote under."""
        name: str | None = self._seen.get(person, {}).get("name")
        return name

    def private_chat(self, person: str) -> Address | None:
        channel, own_id = self._split(person)
        if address := channel and channel.private_chat(own_id):
            return address
        seen = self._seen.get(person, {}).get("chat")
        return Address.parse(seen) if channel and seen else None

    def removed_at(self, person: str) -> float | None:
        decision = self._people.get(person)
        return decision.at if decision and not decision.role else None

    def remember_sender(self, inbound: Inbound) -> None:
        """Learns a person's name, and where they can be asked in private."""
        person, address = inbound.person, inbound.conversation
        if not (person and inbound.sender) or inbound.kind in (Kind.EVENT, Kind.JOB):
            return
        before = self._seen.get(person, {})
        private = self._channels[address.channel].is_private(address)
        now = {"name": inbound.sender, "chat": _chat(address) if private else before.get("chat")}
        # A channel that is open to all would make this grow without end.
        if now != before and (self.role(person) is not Role.MEMBER or self._by_name(person)):
            self._seen[person] = now
            self._memos.set(_SEEN + person, now)

    def set_role(self, person: str, role: Role | None, chat: Address | None = None) -> None:
        """Admits them, changes their role, or with None removes them."""
        channel, own_id = self._split(person)
        assert channel
        before, chat = self._people.get(person), chat or channel.private_chat(own_id)
        private = _chat(chat) if chat else before.chat if before else None
        settings = bool(channel.role(own_id)), self._named(person)
        self._keep(person, _Decision(role, self._clock.now(), private, *settings))
        self.changed()

    # What input may do

    def role_of(self, inbound: Inbound) -> Role:
        """An outside event is a member's, unless it goes to a guest's own chat."""
        if self.guest_for(inbound):
            return Role.GUEST
        return (inbound.person and self.role(inbound.person)) or Role.MEMBER

    def guest_for(self, inbound: Inbound) -> str | None:
        """The guest with whose rights this input acts, if it does."""
        if person := inbound.person:
            return person if self.role(person) in (Role.GUEST, None) else None
        here = _chat(inbound.conversation)
        known = (*self.options.guests, *self._people, *self._seen)
        holders = (each for each in known if str(self.private_chat(each)) == here)
        return next((each for each in holders if self.role(each) is Role.GUEST), None)

    # Chats

    def chat(self, address: Address) -> bool | None:
        """Whether owners have opened or closed it. None leaves it to the channel's settings."""
        here = _chat(address)
        if group := self._groups.get(here):
            return bool(group["allowed"])
        for person, each in self._people.items():
            if each.chat == here and (decision := self._standing(person)):
                return decision.role is not None
        return None

    def groups(self) -> dict[Address, str | None]:
        """Those that are allowed, each with its title if that is known."""
        known = [address for each in self._channels.values() for address in each.groups()]
        known += [
            each for each in map(Address.parse, self._groups) if each.channel in self._channels
        ]
        return {
            each: self._groups.get(str(each), {}).get("name")
            for each in known
            if self.chat(each) is not False
        }

    def set_group_allowed(self, address: Address, allowed: bool, name: str | None = None) -> None:
        here = _chat(address)
        self._groups[here] = {"allowed": allowed, "listed": self._lists(here), "name": name}
        self._memos.set(_GROUP + here, self._groups[here])
        self.changed()

    # The settings

    def apply_settings(self) -> list[str]:
        """Forgets each decision that they have overruled. Gives the warnings about them."""
        for person, decision in list(self._people.items()):
            if (standing := self._standing(person)) != decision:
                self._keep(person, standing)
        for here, group in list(self._groups.items()):
            if (
                Address.parse(here).channel in self._channels
                and self._lists(here) != group["listed"]
            ):
                del self._groups[here]
                self._memos.set(_GROUP + here, None)
        self.changed()
        return [
            f"access names {person}, who is not allowed, so that has no effect."
            for person in (*self.options.owners, *self.options.guests)
            if self._split(person)[0] and not self.role(person)
        ]

    def _standing(self, person: str) -> _Decision | None:
        """What is left of a decision, with the settings as they are now."""
        decision, (channel, own_id) = self._people.get(person), self._split(person)
        if not (decision and channel):
            return decision
        listed, named = bool(channel.role(own_id)), self._named(person)
        if listed != decision.listed:
            return None
        if named == decision.named or not decision.role:
            return decision
        return None if listed else replace(decision, role=named or Role.MEMBER, named=named)

    def _by_name(self, person: str) -> bool:
        """An owner has admitted them, or their channel's settings list them."""
        channel, own_id = self._split(person)
        return person in self._people or bool(channel and own_id in channel.people())

    def _named(self, person: str) -> Role | None:
        if person in self.options.guests:
            return Role.GUEST
        return Role.OWNER if person in self.options.owners else None

    def _lists(self, group: str) -> bool:
        address = Address.parse(group)
        return address in self._channels[address.channel].groups()

    def _keep(self, person: str, decision: _Decision | None) -> None:
        if decision:
            self._people[person] = decision
        else:
            del self._people[person]
        self._memos.set(_PERSON + person, asdict(decision) if decision else None)

    def _split(self, person: str) -> tuple[Channel | None, str]:
        name, _, own_id = person.partition(":")
        return self._channels.get(name), own_id


def _chat(address: Address) -> str:
    """Its topics are allowed along with a chat."""
    return f"{address.channel}:{address.chat}"
