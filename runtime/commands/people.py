"""The /invite, /people and /allow commands, with which an owner decides who may use the bot."""

from ..access import invitations
from ..access.roles import AccessControl
from ..notices import who
from ..outbox.outbox import Outbox
from ..types.channel import Refused
from ..types.menu import Choice, Menu
from ..types.messages import Address, Role, Send
from ..types.notice import Notice
from ..utils import secrets
from ..utils.text import escape_markdown
from .base import CommandContext, command

_REMOVE = "remove"


@command("invite", "Make a link that lets one more person in", role=Role.OWNER)
async def invite(ctx: CommandContext) -> str:
    role = ctx.arguments.strip().casefold() or Role.MEMBER
    channel, code = ctx.channel, invitations.new_code()
    if role not in (Role.MEMBER, Role.GUEST):
        return "Use `/invite` for a member, or `/invite guest`."
    if not ctx.is_private:
        return "Anyone here could use the link. Ask me in our private chat."
    if not (link := channel.invitation(code)):
        return f"I cannot make a link on {channel.name}. Allow them in config.toml, then /reload."
    ctx.services.invitations.invite(code, Role(role), ctx.person or "", ctx.address)
    # A normal delivery would store the secret code in the database.
    result = await ctx.services.outbox.send_until_settled(ctx.address, Send(escape_markdown(link)))
    secrets.hide(code)  # a reply might quote it
    if isinstance(result, Refused):
        return f"I could not send the link ({escape_markdown(result.reason)}). Please try again."
    return f"Whoever opens that link first becomes a {role}. It works once, for a day."


def welcome(person: str, name: str, role: Role, chat: Address, *, outbox: Outbox) -> None:
    """Tell the chat in which an invitation was made that someone has used it."""
    outbox.mention(chat, Notice("joined", {"person": who(person, name), "role": role}))


@command("allow", "Let me work in this group", role=Role.OWNER)
def allow(ctx: CommandContext) -> str:
    """Confirm that a group is allowed, and record its title.

    The invitation service has already allowed the group, or this command would not have arrived.
    """
    if ctx.is_private:
        return "Send /allow in the group that I am to work in. For a person, use /invite."
    ctx.services.access.set_group_allowed(
        ctx.address, True, ctx.item.inbound.meta.get("chat_title")
    )
    return "This group is allowed. I answer only the people that /people lists."


@command("people", "List people and groups, and change or remove them", role=Role.OWNER)
def people(ctx: CommandContext) -> str | Menu:
    access = ctx.services.access
    subject, action, *_ = *ctx.arguments.split(), "", ""
    if role := access.people().get(subject):
        return _manage_person(access, subject, role, action.casefold())
    for address, title in access.groups().items():
        if str(address) == subject:
            return _manage_group(access, address, title, action.casefold())
    lines = [f"{escape_markdown(subject)} is not on the list.\n"] if subject else []
    choices = []
    for person, role in access.people().items():
        name = access.name(person)
        lines.append(f"- {who(person, name)}: {role}")
        choices.append(Choice(f"{name} ({person})" if name else person, f"people {person}"))
    for address, title in access.groups().items():
        lines.append(f"- {who(str(address), title)}: group")
        label = f"{title} ({address})" if title else str(address)
        choices.append(Choice(label, f"people {address}"))
    return Menu("\n".join(lines) or "Nobody is listed by name.", choices)


def _manage_person(access: AccessControl, person: str, role: Role, action: str) -> str | Menu:
    name = who(person, access.name(person))
    if action not in (*Role, _REMOVE):
        roles = [Choice(f"Make {new}", f"people {person} {new}") for new in Role if new != role]
        return Menu(f"{name}: {role}", [*roles, Choice("Remove", f"people {person} {_REMOVE}")])
    if action != Role.OWNER and access.owners() == [person]:
        return f"{name} is the last owner. Make someone else an owner first."
    access.set_role(person, None if action == _REMOVE else Role(action))
    return f"{name} is removed." if action == _REMOVE else f"{name}: {action}, from now on."


def _manage_group(
    access: AccessControl, address: Address, title: str | None, action: str
) -> str | Menu:
    name = who(str(address), title)
    if action != _REMOVE:
        return Menu(f"{name}: group", [Choice("Remove", f"people {address} {_REMOVE}")])
    access.set_group_allowed(address, False, title)
    return f"{name} is removed. Your /allow there brings it back."
