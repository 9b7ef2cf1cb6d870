"""The commands that control a conversation or the bot: /stop, /new, /compact and /reload."""

from collections.abc import Awaitable

from .. import notices
from ..types.messages import Role
from ..utils.text import escape_markdown
from .base import Answer, CommandContext, command
from .jobs import stop_continuations


@command("stop", "Stop the work under way", role=Role.GUEST, reserved=True, visitors=True)
def stop(ctx: CommandContext) -> Answer | Awaitable[Answer]:
    conversation = ctx.conversation
    had_continuations = stop_continuations(ctx)
    if had_continuations or conversation.has_work_to_stop(ctx.item):
        conversation.stop(ctx.item)
        return None
    if conversation.has_active_turn or not conversation.may_stop_all(ctx.item):
        return notices.NOT_YOURS
    return _stop_background(ctx)


async def _stop_background(ctx: CommandContext) -> Answer:
    if await ctx.services.background.stop_all(ctx.address):
        return "Stopped what was running in the background."
    return notices.NOTHING_RUNNING


@command(
    "new",
    "Start a fresh conversation",
    role=Role.GUEST,
    shared_role=Role.MEMBER,
    reserved=True,
    visitors=True,
)
def new(ctx: CommandContext) -> str:
    ctx.conversation.new_thread(ctx.item, ctx.conversation.state.chosen_project)
    return ctx.words(notices.NEW_CONVERSATION) + ctx.running_work_note()


@command(
    "compact",
    "Shorten the model's memory of this conversation",
    role=Role.GUEST,
    shared_role=Role.MEMBER,
    reserved=True,
    listed_if=lambda ctx: ctx.agent.abilities.compact,
)
def compact(ctx: CommandContext) -> Answer:
    conversation, agent, state = ctx.conversation, ctx.agent, ctx.conversation.state
    if not agent.abilities.compact:
        return f"{agent.title} cannot compact a conversation. /new starts a fresh one."
    # A thread of another agent or profile is left for the next turn, which carries its transcript.
    if state.switches or not conversation.setup(ctx.item)[0].thread:
        return "There is nothing to compact yet."
    if refusal := ctx.services.budget.refusal(ctx.person):
        return refusal
    if conversation.compacting:
        return "I am at it already."
    conversation.compact(ctx.item)
    return "I will compact when this turn ends." if conversation.turn else "Compacting."


@command("reload", "Read config.toml again", role=Role.OWNER)
def reload(ctx: CommandContext) -> str:
    return escape_markdown(ctx.services.reload_config())
