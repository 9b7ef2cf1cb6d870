"""/invite, /people and /allow."""

from ..access import invitations
from ..access.roles import AccessControl
from ..channels import ChannelManager
from ..conversation.conversation import Conversation
from ..notices import who
from ..outbox.outbox import Outbox
from ..store.records import InboxItem
from ..types.channel import Refused
from ..types.menu import Choice, Menu
from ..types.messages import Address, Role, Send
from ..utils import secrets
from ..utils.text import escape_markdown

_REMOVE = "remove"


async def invite(
    conversation: Conversation,
    item: InboxItem,
    arguments: str,
    *,
    door: invitations.InvitationService,
    channels: ChannelManager,
    outbox: Outbox,
) -> str:
    address, role = conversation.address, arguments.strip().casefold() or Role.MEMBER
    channel, code = channels[address], invitations.new_code()
    if role not in (Role.MEMBER, Role.GUEST):
        return "Use `/invite` for a member, or `/invite guest`."
    if not channel.is_private(address):
        return "Anyone here could use the link. Ask me in our private chat."
    if not (link := channel.invitation(code)):
        return f"I cannot make a link on {channel.name}. Allow them in config.toml, then /reload."
    door.invite(code, Role(role), item.inbound.person or "", address)
    result = await outbox.send_until_settled(
        address, Send(escape_markdown(link))
    )  # a delivery would store the code
    secrets.hide(code)  # a reply might quote it
    if isinstance(result, Refused):
        return f"I could not send the link ({escape_markdown(result.reason)}). Please try again."
    return f"Whoever opens that link first becomes a {role}. It works once, for a day."


def welcome(person: str, name: str, role: Role, chat: Address, *, outbox: Outbox) -> None:
    text = f"{who(person, name)} opened your invitation, and is now a {role}. See /people."
    outbox.notify(chat, Send(text))


def allow(
    conversation: Conversation,
    item: InboxItem,
    _: str,
    *,
    channels: ChannelManager,
    roster: AccessControl,
) -> str:
    """The door has let this command in, and the group with it. Here the group gets its name."""
    address = conversation.address
    if channels[address].is_private(address):
        return "Send /allow in the group that I am to work in. For a person, use /invite."
    roster.set_group_allowed(address, True, item.inbound.meta.get("chat_title"))
    return "This group is allowed. I answer only the people that /people lists."


def people(
    conversation: Conversation, item: InboxItem, arguments: str, *, roster: AccessControl
) -> str | Menu:
    which, action, *_ = *arguments.split(), "", ""
    if role := roster.people().get(which):
        return _person(roster, which, role, action.casefold())
    for address, title in roster.groups().items():
        if str(address) == which:
            return _group(roster, address, title, action.casefold())
    lines = [f"{escape_markdown(which)} is not on the list.\n"] if which else []
    choices = []
    for person, role in roster.people().items():
        name = roster.name(person)
        lines.append(f"- {who(person, name)}: {role}")
        choices.append(Choice(f"{name} ({person})" if name else person, f"people {person}"))
    for address, title in roster.groups().items():
        lines.append(f"- {who(str(address), title)}: group")
        choices.append(
            Choice(f"{title} ({address})" if title else str(address), f"people {address}")
        )
    return Menu("\n".join(lines) or "Nobody is listed by name.", choices)


def _person(roster: AccessControl, person: str, role: Role, action: str) -> str | Menu:
    name = who(person, roster.name(person))
    if action not in (*Role, _REMOVE):
        roles = [Choice(f"Make {each}", f"people {person} {each}") for each in Role if each != role]
        return Menu(f"{name}: {role}", [*roles, Choice("Remove", f"people {person} {_REMOVE}")])
    if action != Role.OWNER and roster.owners() == [person]:
        return f"{name} is the last owner. Make someone else an owner first."
    roster.set_role(person, None if action == _REMOVE else Role(action))
    return f"{name} is removed." if action == _REMOVE else f"{name}: {action}, from now on."


def _group(roster: AccessControl, address: Address, title: str | None, action: str) -> str | Menu:
    name = who(str(address), title)
    if action != _REMOVE:
        return Menu(f"{name}: group", [Choice("Remove", f"people {address} {_REMOVE}")])
    roster.set_group_allowed(address, False, title)
    return f"{name} is removed. Your /allow there brings it back."
