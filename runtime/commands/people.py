"""The /invite, /people and /allow commands, with which an owner decides who may use the bot."""

from collections.abc import Sequence

from ..access import invitations
from ..access.roles import AccessControl
from ..notices import who
from ..outbox.outbox import Outbox
from ..types.channel import Refused
from ..types.menu import MAX_BUTTONS, Choice, Menu
from ..types.messages import Address, Role, Send
from ..types.notice import Notice
from ..utils import secrets
from ..utils.text import escape_markdown
from .base import CommandContext, command

_REMOVE, _BLOCK, _UNBLOCK = "remove", "block", "unblock"
_VISITORS, _BLOCKED = "visitors", "blocked"
_NAMED_LISTED = 50
_SEARCH_HINT = "To find someone, add a part of their name or id to the command."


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
    if access.options.open:
        if access.is_visitor(subject) or access.removed_at(subject):
            return _manage_visitor(ctx, subject, action.casefold())
        if subject.casefold() == _VISITORS:
            ranked = sorted(access.visitors(), key=ctx.services.budget.spent, reverse=True)
            return _list(ctx, ranked, MAX_BUTTONS, empty="No visitor has written yet.")
        if subject.casefold() == _BLOCKED:
            return _list(ctx, access.blocked(), MAX_BUTTONS, empty="Nobody is blocked.")
    if subject and (found := _search(access, ctx.arguments)):
        return _list(ctx, found, MAX_BUTTONS)
    return _overview(ctx, unknown=subject)


def _overview(ctx: CommandContext, unknown: str) -> Menu:
    """List the people who are allowed by name and the groups, and count the visitors."""
    access = ctx.services.access
    named = _list(ctx, list(access.people()), _NAMED_LISTED)
    lines = [f"{escape_markdown(unknown)} is not on the list.\n"] if unknown else []
    lines += [named.text] if named.text else []
    choices = list(named.choices)
    for address, title in access.groups().items():
        lines.append(f"- {who(str(address), title)}: group")
        label = f"{title} ({address})" if title else str(address)
        choices.append(Choice(label, f"people {address}"))
    if access.options.open:
        spent, limit = ctx.services.budget.spent_by_visitors, access.options.open_tokens_per_day
        lines.append(
            f"\nAnyone may write to me. Visitors: {len(access.visitors()):,}, with {spent:,} of "
            f"{limit:,} tokens today. Blocked: {len(access.blocked()):,}. {_SEARCH_HINT}"
        )
        choices[:0] = [Choice(name.title(), f"people {name}") for name in (_VISITORS, _BLOCKED)]
    return Menu("\n".join(lines).strip() or "Nobody is listed by name.", choices)


def _list(ctx: CommandContext, people: Sequence[str], most: int, empty: str = "") -> Menu:
    """List the first `most` of these people, each with a button, and count the rest."""
    lines, choices = [], []
    for person in people[:most]:
        name = ctx.services.access.name(person)
        lines.append(f"- {who(person, name)}: {_standing(ctx, person)}")
        choices.append(Choice(f"{name} ({person})" if name else person, f"people {person}"))
    if len(people) > most:
        lines.append(f"- And {len(people) - most:,} more. {_SEARCH_HINT}")
    return Menu("\n".join(lines) or empty, choices)


def _search(access: AccessControl, text: str) -> list[str]:
    """Return the people whose name or id contains the text."""
    others = (*access.visitors(), *access.blocked()) if access.options.open else ()
    wanted = text.strip().casefold()
    return [
        person
        for person in (*access.people(), *others)
        if wanted in f"{access.name(person) or ''} {person}".casefold()
    ]


def _standing(ctx: CommandContext, person: str) -> str:
    if ctx.services.access.is_visitor(person):
        return f"visitor, {ctx.services.budget.spent(person):,} tokens today"
    return ctx.services.access.role(person) or "blocked"


def _manage_visitor(ctx: CommandContext, person: str, action: str) -> str | Menu:
    """Show, block, unblock or admit a person whom an open bot does not allow by name."""
    access = ctx.services.access
    name, is_blocked = who(person, access.name(person)), not access.role(person)
    if action in (_BLOCK, _REMOVE):
        access.set_role(person, None)
        return f"{name} is blocked. I ignore whatever they send."
    if action == _UNBLOCK:
        if is_blocked:
            access.unblock(person)
        return f"{name}: {_standing(ctx, person)}. They may write to me."
    if action in [*Role]:
        access.set_role(person, Role(action))
        return f"{name}: {action}, from now on."
    toggle = _UNBLOCK if is_blocked else _BLOCK
    choices = [
        Choice(f"Make {role}", f"people {person} {role}") for role in (Role.GUEST, Role.MEMBER)
    ]
    return Menu(
        f"{name}: {_standing(ctx, person)}",
        [Choice(toggle.title(), f"people {person} {toggle}"), *choices],
    )


def _manage_person(access: AccessControl, person: str, role: Role, action: str) -> str | Menu:
    name, action = who(person, access.name(person)), _REMOVE if action == _BLOCK else action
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
