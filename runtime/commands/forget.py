"""The /forget command, with which a person has their private conversation deleted."""

from .. import notices
from ..types.menu import Choice, Menu
from ..types.messages import Role
from .base import Answer, Blocking, CommandContext, command


@command(
    "forget",
    "Delete all that I have stored of our conversation",
    role=Role.GUEST,
    visitors=True,
)
def forget(ctx: CommandContext) -> Answer | Blocking:
    if not (ctx.is_private and ctx.person):
        return notices.FORGET_ONLY_IN_PRIVATE
    match ctx.arguments.strip().casefold():
        case "yes":
            return Blocking(_request(ctx, ctx.person))
        case "no":
            return notices.FORGET_CANCELLED
    choices = [Choice("Delete everything", "forget yes"), Choice("Keep it", "forget no")]
    return Menu(ctx.words(notices.FORGET_CONFIRM), choices)


async def _request(ctx: CommandContext, person: str) -> Answer:
    accepted = await ctx.services.erasures.request(ctx.item, person)
    return None if accepted else notices.FORGET_ONLY_IN_PRIVATE
