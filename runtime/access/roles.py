"""Decides who may chat with the bot, where, and in which role.

Each channel's settings list the people and groups that it allows, and `[access]` names the owners
and guests among them. What an owner decides from the chat overrides both, until the settings
change for that person or group. A person is always named as `CHANNEL:ID`.

With `access.open`, everyone else is a *visitor*: a guest who may write only in their private chat.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..config import AccessOptions
from ..store.access import AccessStore, Contact, GroupDecision, PrivateChat, RoleDecision
from ..types.channel import Channel
from ..types.messages import Address, Inbound, Kind, Role
from ..utils.clock import Clock


class AccessControl:
    """Answers questions about roles and allowed chats, and records the owners' decisions."""

    def __init__(
        self, channels: Iterable[Channel], options: AccessOptions, store: AccessStore, clock: Clock
    ) -> None:
        self.options = options
        # This is called whenever someone may have lost a right.
        self.on_change: Callable[[], None] = lambda: None
        self._channels = {channel.name: channel for channel in channels}
        self._decisions = store.roles
        self._groups = store.groups
        self._contacts = store.contacts
        self._private_chats = store.private_chats
        self._clock = clock
        # These two indexes find a chat's person without a scan, however many people there are.
        self._contacts_by_chat = {contact.chat: who for who, contact in self._contacts.items()}
        self._decisions_by_chat: defaultdict[str | None, list[str]] = defaultdict(list)
        for person, decision in self._decisions.items():
            self._decisions_by_chat[decision.chat].append(person)
        # Private chats are claimed only in an open bot, so these channels have been public.
        self._once_open = {chat.partition(":")[0] for chat in self._private_chats}

    # People

    def role(self, person: str) -> Role | None:
        """Return the person's role, or None if they are not allowed."""
        channel, user_id = self._split(person)
        if not channel:
            return None
        if decision := self._effective_decision(person):
            return decision.role
        if self.is_visitor(person):
            return Role.GUEST
        if channel.name in self._once_open and self._is_stranger(channel, user_id):
            return None  # Closing the bot must not turn the public into members.
        if not (role := channel.role(user_id)):
            return None
        if role is Role.OWNER and self.options.owners and user_id in channel.people():
            role = Role.MEMBER  # The channel's default owner gives way to `access.owners`.
        return self._configured_role(person) or role

    def is_visitor(self, person: str | None) -> bool:
        """Return whether the person is let in only because the bot is open to anyone."""
        if not (self.options.open and person):
            return False
        channel, user_id = self._split(person)
        if not channel or self._effective_decision(person):
            return False
        return self._is_stranger(channel, user_id)

    def admits(self, person: str, address: Address) -> bool:
        """Return whether the person may write in this chat, provided that the chat is allowed."""
        if not self.is_visitor(person):
            return self.role(person) is not None
        is_private = self._channels[address.channel].is_private(address)
        return is_private and self._person_at(address) in (None, person)

    def visitor_at(self, address: Address) -> str | None:
        """Return the visitor whose private chat this is, if any."""
        person = self._person_at(address) if self.options.open else None
        return person if self.is_visitor(person) else None

    def is_members_chat(self, address: Address) -> bool:
        """Return whether this is known to be the private chat of a member or an owner."""
        is_private = self._channels[address.channel].is_private(address)
        person = self._person_at(address) if is_private else None
        return person is not None and self.role(person) in (Role.MEMBER, Role.OWNER)

    def may_be_visitors(self, address: Address) -> bool:
        """Return whether the chat is a visitor's, or is one that any visitor could still claim."""
        if self.visitor_at(address):
            return True
        channel = self._channels.get(address.channel)
        if not (self.options.open and channel and _has_no_allowlist(channel)):
            return False
        if not channel.is_private(address) or self._person_at(address):
            return False
        return replace(address, topic=None) not in map(self.private_chat, self.people())

    def people(self) -> dict[str, Role]:
        """Return the role of everyone who is allowed by name, with the owners first."""
        listed = (
            f"{channel.name}:{user_id}"
            for channel in self._channels.values()
            for user_id in channel.people()
        )
        known = (*self.options.owners, *listed, *self.options.guests, *self._decisions)
        named = (person for person in known if not self.is_visitor(person))
        roles = {person: role for person in named if (role := self.role(person))}
        return dict(sorted(roles.items(), key=lambda item: [*Role].index(item[1])))

    def owners(self) -> list[str]:
        return [person for person, role in self.people().items() if role is Role.OWNER]

    def name(self, person: str) -> str | None:
        """Return the name under which the person last wrote."""
        contact = self._contacts.get(person)
        return (contact.name or None) if contact else None

    def private_chat(self, person: str) -> Address | None:
        """Return the chat in which the person can be reached in private, if one is known."""
        channel, user_id = self._split(person)
        if address := channel and channel.private_chat(user_id):
            return address
        contact = self._contacts.get(person)
        return Address.parse(contact.chat) if channel and contact and contact.chat else None

    def removed_at(self, person: str) -> float | None:
        """Return when an owner removed the person, or None if they are not removed."""
        decision = self._decisions.get(person)
        return decision.decided_at if decision and not decision.role else None

    def remember_sender(self, inbound: Inbound) -> None:
        """Store the sender's name, and their chat if it is private."""
        person, address = inbound.person, inbound.conversation
        name = inbound.sender or (person if self.is_visitor(person) else None)
        if not (person and name) or inbound.kind in (Kind.EVENT, Kind.JOB):
            return
        known = self._contacts.get(person)
        if self._channels[address.channel].is_private(address):
            contact = Contact(name, chat := address.whole_chat)
            if self.options.open and self._person_at(address) in (None, person):
                self._claim(chat, person)
        else:
            contact = Contact(name, known.chat if known else None)
        # Unnamed members are left out, or a channel that is open to all would fill the table.
        if contact != known and (self.role(person) is not Role.MEMBER or self._is_named(person)):
            self._contacts[person] = contact
            self._contacts_by_chat[contact.chat] = person

    def forget_name(self, person: str) -> None:
        """Delete the person's name. Their role, and which chat is theirs, are still needed."""
        if contact := self._contacts.get(person):
            self._contacts[person] = replace(contact, name="")

    def set_role(self, person: str, role: Role | None, chat: Address | None = None) -> None:
        """Admit the person or change their role. A role of None removes them."""
        channel, user_id = self._split(person)
        assert channel
        previous, chat = self._decisions.get(person), chat or channel.private_chat(user_id)
        if not chat and self.is_visitor(person):
            chat = self.private_chat(person)
        self._decisions[person] = RoleDecision(
            role=role,
            decided_at=self._clock.now(),
            chat=chat.whole_chat if chat else previous.chat if previous else None,
            listed=bool(channel.role(user_id)),
            configured_role=self._configured_role(person),
        )
        self._decisions_by_chat[self._decisions[person].chat].append(person)
        self.on_change()

    def unblock(self, person: str) -> None:
        """Undo a person's removal, so that the settings decide about them again."""
        del self._decisions[person]

    def blocked(self) -> list[str]:
        """Return the people whom an owner has removed or blocked, the latest first."""
        times = {person: at for person in self._decisions if (at := self.removed_at(person))}
        return sorted(times, key=times.__getitem__, reverse=True)

    def visitors(self) -> list[str]:
        """Return the visitors who have written."""
        return [person for person in self._contacts if self.is_visitor(person)]

    # The rights of an input

    def role_of(self, inbound: Inbound) -> Role:
        """Return the role with which the input acts.

        An outside event acts as a member, unless it goes to a guest's private chat.
        """
        if self.guest_for(inbound):
            return Role.GUEST
        return (inbound.person and self.role(inbound.person)) or Role.MEMBER

    def guest_for(self, inbound: Inbound) -> str | None:
        """Return the guest whose limited rights apply to the input, if any."""
        if inbound.person:
            return inbound.person if self.role(inbound.person) in (Role.GUEST, None) else None
        chat, last_writer = (
            inbound.conversation.whole_chat,
            self._person_at(inbound.conversation),
        )
        if last_writer and self.role(last_writer) is Role.GUEST:
            return last_writer
        for person in (*self.options.guests, *self._decisions):
            if str(self.private_chat(person)) == chat and self.role(person) is Role.GUEST:
                return person
        return None

    # Chats

    def chat(self, address: Address) -> bool | None:
        """Return whether owners have allowed the chat, or None if that is up to the settings."""
        chat = address.whole_chat
        if group := self._groups.get(chat):
            return group.allowed
        for person in self._decisions_by_chat.get(chat, ()):
            if (decision := self._effective_decision(person)) and decision.chat == chat:
                return decision.role is not None
        return None

    def groups(self) -> dict[Address, str | None]:
        """Return the allowed groups, each with its title if that is known."""
        titles: dict[Address, str | None] = {
            address: None for channel in self._channels.values() for address in channel.groups()
        }
        for chat, decision in self._groups.items():
            if (address := Address.parse(chat)).channel in self._channels:
                titles[address] = decision.title
        return {group: title for group, title in titles.items() if self.chat(group) is not False}

    def set_group_allowed(self, address: Address, allowed: bool, name: str | None = None) -> None:
        chat = address.whole_chat
        self._groups[chat] = GroupDecision(allowed, self._is_listed_group(chat), name)
        self.on_change()

    # The settings

    def apply_settings(self) -> list[str]:
        """Drop the decisions that the settings overrule, and return warnings about `[access]`."""
        for person, stored in list(self._decisions.items()):
            if not (effective := self._effective_decision(person)):
                del self._decisions[person]
            elif effective != stored:
                self._decisions[person] = effective
        for chat, group in list(self._groups.items()):
            is_served = Address.parse(chat).channel in self._channels
            if is_served and self._is_listed_group(chat) != group.listed:
                del self._groups[chat]
        self.on_change()
        warnings = [
            f"access names {person}, who is not allowed, so that has no effect."
            for person in (*self.options.owners, *self.options.guests)
            if self._split(person)[0] and (not self.role(person) or self.is_visitor(person))
        ]
        warnings += [
            f"The channel {name} has been open to anyone, so it now lets in only the people whom "
            "people(), [access] or an owner has named. Give it a role() to let in others."
            for name, channel in self._channels.items()
            if not self.options.open and name in self._once_open and _has_no_allowlist(channel)
        ]
        if self.options.open and not self.owners():
            warnings.append(
                "The bot is open and has no owner, so nobody hears of its problems or can approve "
                "anything. Add yourself to an allowlist, or to access.owners."
            )
        return warnings

    def _effective_decision(self, person: str) -> RoleDecision | None:
        """Return the owner's decision about the person, unless the settings have overruled it.

        Whichever changed last takes precedence. A decision records what the settings said when it
        was made, so any difference from that record means that the settings are newer.
        """
        decision, (channel, user_id) = self._decisions.get(person), self._split(person)
        if not (decision and channel):
            return decision
        listed, configured = bool(channel.role(user_id)), self._configured_role(person)
        if listed != decision.listed:
            return None  # The person has since been added to the allowlist, or taken off it.
        if configured == decision.configured_role or not decision.role:
            return decision  # `[access]` is unchanged, or cannot help: it never undoes a removal.
        if listed:
            return None  # `[access]` has changed, and the settings admit the person by themselves.
        # Only the decision admits this person, so it stays, but `[access]` sets the role.
        return replace(decision, role=configured or Role.MEMBER, configured_role=configured)

    def _person_at(self, address: Address) -> str | None:
        """Return the person whose private chat this is, if that is known."""
        chat = address.whole_chat
        channel, user_id = self._split(chat)
        if channel and str(channel.private_chat(user_id)) == chat and channel.is_private(address):
            return chat  # The chat is named after its person, who need not have written yet.
        claimed = self._private_chats.get(chat)
        return claimed.person if claimed else self._contacts_by_chat.get(chat)

    def _claim(self, chat: str, person: str) -> None:
        """Record for good that a private chat is this person's, since they may have several."""
        channel = self._channels[person.partition(":")[0]]
        is_named_after_them = chat == person and not _has_no_allowlist(channel)
        if not is_named_after_them and chat not in self._private_chats:
            self._private_chats[chat] = PrivateChat(person)
            self._once_open.add(channel.name)

    def _is_stranger(self, channel: Channel, user_id: str) -> bool:
        """Return whether the settings, apart from `access.open`, give no reason to let them in."""
        if _has_no_allowlist(channel):  # It calls everyone a member, and so vouches for nobody.
            is_configured = self._configured_role(f"{channel.name}:{user_id}")
            return not (is_configured or user_id in channel.people())
        return not channel.role(user_id)

    def _is_named(self, person: str) -> bool:
        """Return whether an owner has decided about the person, or their channel lists them."""
        channel, user_id = self._split(person)
        return person in self._decisions or bool(channel and user_id in channel.people())

    def _configured_role(self, person: str) -> Role | None:
        if person in self.options.guests:
            return Role.GUEST
        return Role.OWNER if person in self.options.owners else None

    def _is_listed_group(self, chat: str) -> bool:
        address = Address.parse(chat)
        return address in self._channels[address.channel].groups()

    def _split(self, person: str) -> tuple[Channel | None, str]:
        """Return the person's channel, if the bot serves it, and their id on that channel."""
        name, _, user_id = person.partition(":")
        return self._channels.get(name), user_id


def _has_no_allowlist(channel: Channel) -> bool:
    return type(channel).role is Channel.role
