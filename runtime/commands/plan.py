"""The /plan command, which asks for a plan in a read-only turn, and then decides on it.

`conversation/plans.py` describes the life of a plan.
"""

import re
from dataclasses import replace

from .. import notices
from ..store.records import OpenPlan
from ..turn.plan_offer import plan_choices
from ..types.menu import Menu
from ..types.messages import Kind, Role
from .base import Answer, CommandContext, command
from .jobs import stop_continuations
from .queue import enqueue, has_task, withdraw, withdrawn_id

_DECISION = re.compile(r"(?P<choice>go|go ahead|drop)(?: (?P<turn>[0-9]{1,18}))?", re.IGNORECASE)
_BUSY = "I am still working on the plan. Wait for it, or end that with /stop."


@command(
    "plan",
    "Plan a task without changing anything",
    role=Role.MEMBER,
    listed_if=lambda ctx: ctx.agent.abilities.planning,
    coding_only=True,
)
def plan(ctx: CommandContext) -> Answer:
    """Ask for a plan, or with no text show the open one's choices.

    `/plan go` and `/plan drop` decide on it. Its buttons add the number of the plan's turn.
    """
    if number := withdrawn_id(ctx):
        return withdraw(ctx, number)
    decision = _DECISION.fullmatch(ctx.arguments)
    if has_task(ctx) and not decision:
        if not ctx.agent.abilities.planning:
            return notices.no_planning(ctx.agent.title)
        enqueue(ctx, "plan", ctx.arguments, planning=True)
        return None
    current = ctx.conversation.plans.current
    if decision and decision["turn"] and not (current and current.turn == int(decision["turn"])):
        return "That plan is no longer open. Nothing was done."
    if not current:
        return "No plan is open. Send /plan TASK to get a plan before any file is changed."
    if ctx.conversation.is_planning:
        return _BUSY
    if decision and decision["choice"].lower() == "drop":
        return _drop(ctx, current)
    if not current.ready:
        text = "The plan was not finished. Write to go on with it, or drop it."
        return Menu(text, plan_choices(current.turn)[1:])
    if decision:
        return _go_ahead(ctx, current)
    return Menu(ctx.words(notices.PLAN_CHOICES), plan_choices(current.turn))


def plan_status_lines(ctx: CommandContext) -> list[str]:
    """Return the line of /status that says why messages are read-only, if they are."""
    plans = ctx.conversation.plans
    if plans.current and plans.is_in_its_thread(plans.current, ctx.item) and not ctx.is_guest:
        return [
            "A plan is open, so your messages only revise it. Send /plan to go ahead or drop it."
        ]
    return []


def _drop(ctx: CommandContext, current: OpenPlan) -> str:
    conversation = ctx.conversation
    if conversation.plans.is_in_its_thread(current, ctx.item):
        conversation.threads.add_note("plan_dropped")
    conversation.plans.close(_label(ctx, "Dropped"))
    stop_continuations(ctx, lambda job: job.origin == current.origin)  # It would reopen the plan.
    return "Dropped the plan."


def _go_ahead(ctx: CommandContext, current: OpenPlan) -> Answer:
    """Close the plan and start its work, in one commit, so that neither happens twice or alone."""
    conversation = ctx.conversation
    if refusal := ctx.services.budget.refusal(ctx.person):
        return refusal
    conversation.plans.close(_label(ctx, "✓ Go ahead"))
    text = f"Go ahead: {current.title}"  # /undo and /queue name a turn by its first words
    if conversation.plans.is_in_its_thread(current, ctx.item):
        enqueue(ctx, "plan", text, goes_ahead=True)
        return None
    # Only the thread that the chat has left knows the plan.
    inbound = ctx.item.inbound
    message = replace(inbound, key=f"plan:{inbound.key}", kind=Kind.MESSAGE, text=text)
    origin = replace(current.origin, planning=False)
    ctx.services.inbox.submit(replace(message, origin=origin, queued=True, goes_ahead=True))
    return f"Going ahead in `{origin.folder}`, in the conversation where the plan was made."


def _label(ctx: CommandContext, what: str) -> str:
    return " · ".join(filter(None, [what, ctx.item.inbound.sender]))
