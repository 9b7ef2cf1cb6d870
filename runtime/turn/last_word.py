"""Settles a turn's input when the turn ends, and sends the notice if there was no answer."""

import logging
from collections.abc import Sequence

from .. import notices
from ..store.records import InboxItem
from ..types.menu import Choice, Menu
from ..types.messages import Kind, Send
from ..types.notice import Notice
from .context import TurnPlan, TurnServices
from .effects import EndTurn, Outcome

log = logging.getLogger(__name__)


def settle_input(
    plan: TurnPlan, ending: EndTurn, items: Sequence[InboxItem], services: TurnServices
) -> list[InboxItem]:
    """Give the input that the ending covers its last word, and return the rest for a later turn."""
    covered_ids, store = set(ending.input_ids), services.store
    covered = [item for item in items if item.id in covered_ids]
    if ending.notice:
        try:
            message = _full_notice(plan, ending, ending.notice, covered, services)
        except Exception:
            log.exception("A notice could not be completed.", extra={"turn": plan.id})
            message = ending.notice
        restored = any(item.restored and item.inbound.job for item in covered)
        services.outbox.notify(plan.address, message, plan.id, restored=restored)
    if ending.drop_reason:
        store.drop(covered, ending.drop_reason)
    else:
        store.settle(covered)
    unanswered = [item for item in items if item.id not in covered_ids]
    store.assign_to_turn(unanswered, None)
    return unanswered


def refuse_to_repeat(items: Sequence[InboxItem], services: TurnServices) -> None:
    """End the input that shared a turn with a removed person, if that turn has called a tool.

    A new turn would not know those calls, and so could make them a second time.
    """
    notice = notices.about_jobs([item.inbound for item in items], notices.SHARED_WITH_REMOVED)
    services.outbox.reply(items, notice)


def _full_notice(
    plan: TurnPlan,
    ending: EndTurn,
    notice: Notice,
    covered: Sequence[InboxItem],
    services: TurnServices,
) -> Notice | Send:
    """Add to a notice the events or jobs it is about, and at a usage limit offer other agents."""
    inbounds = [item.inbound for item in covered]
    if ending.outcome is Outcome.FAILED and {inbound.kind for inbound in inbounds} == {Kind.EVENT}:
        notice = notices.about_events((inbound.source for inbound in inbounds), notice)
    notice = notices.about_jobs(inbounds, notice)
    audience = services.outbox.audience
    if not ending.at_usage_limit or audience.is_visitor(plan.address):
        return notice
    handles = services.agents.for_workspace(plan.setup.workspace).values()
    others = [handle.agent for handle in handles if handle is not plan.agent]
    if plan.guest:  # In a shared chat, only a member may choose the agent.
        others = [agent for agent in others if agent.abilities.guests and plan.rules.private]
    choices = [
        Choice(f"Try with {agent.title}", f"agent {agent.name} {plan.id}") for agent in others
    ]
    menu = Menu(audience.words(plan.address, notice), choices)
    return menu.as_send(services.channels[plan.address].abilities)
