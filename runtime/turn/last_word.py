"""Settles a turn's input when the turn ends, and sends the notice if there was no answer."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from .. import notices
from ..jobs.retries import has_no_tries_left, repeating_source, source_of
from ..store.records import InboxItem
from ..types.agent import Failure, FailureKind
from ..types.menu import Choice, Menu
from ..types.messages import Kind, Send
from ..types.notice import Notice
from ..utils.times import format_when
from .context import TurnPlan, TurnServices
from .effects import EndTurn, Outcome

log = logging.getLogger(__name__)

RETRIED = "it is tried again later, and its chat has been told so"


def settle_input(
    plan: TurnPlan, ending: EndTurn, items: Sequence[InboxItem], services: TurnServices
) -> list[InboxItem]:
    """Give the input that the ending covers its last word, and return the rest for a later turn."""
    covered_ids, store = set(ending.input_ids), services.store
    covered = [item for item in items if item.id in covered_ids]
    if ending.failure:
        _settle_failure(plan, ending, ending.failure, covered, services)
    else:
        _settle(plan, ending, covered, services)
    if ending.outcome in (Outcome.ANSWERED, Outcome.SILENT):
        for job in services.retries.turn_answered(plan.address, plan.origin, covered):
            notice = notices.continuation_cancelled(job.id, job.prompt)
            services.outbox.mention(plan.address, notice)
    unanswered = [item for item in items if item.id not in covered_ids]
    store.assign_to_turn(unanswered, None)
    return unanswered


def refuse_to_repeat(items: Sequence[InboxItem], services: TurnServices) -> None:
    """End the input that shared a turn with a removed person, if that turn has called a tool.

    A new turn would not know those calls, and so could make them a second time.
    """
    notice = notices.about_jobs([item.inbound for item in items], notices.SHARED_WITH_REMOVED)
    services.outbox.reply(items, notice)


def _settle_failure(
    plan: TurnPlan,
    ending: EndTurn,
    failure: Failure,
    covered: Sequence[InboxItem],
    services: TurnServices,
) -> None:
    """Postpone the input that is tried again unasked, and tell the chat how the rest can go on."""
    retries, now, zone = services.retries, services.clock.now(), services.options.zone
    # A visitor gets no choices, and must not learn the reset from the time of a retry.
    is_visitor = services.outbox.audience.is_visitor(plan.address)
    resets_at = None if is_visitor else retries.reset_time(failure)
    choices = [] if is_visitor else _other_agents(plan, failure, services)

    if postponed := retries.postpone(plan.id, plan.origin, covered, failure.kind, resets_at):
        repeating = all(repeating_source(item.inbound) for item in postponed.items)
        when = format_when(postponed.due_at, now, zone)
        notice = notices.retry_later(failure, when, repeating=repeating)
        told, untold = (
            replace(ending, notice=notice),
            replace(ending, notice=None, drop_reason=RETRIED),
        )
        _settle(plan, told if postponed.is_news else untold, postponed.items, services, choices)
        if not (covered := [item for item in covered if item not in postponed.items]):
            return

    assert ending.notice
    notice = notices.limit_resets(format_when(resets_at, now, zone)) if resets_at else ending.notice
    if spent := [item.inbound for item in covered if has_no_tries_left(item.inbound)]:
        retries.gave_up(plan.address)
        notice = notices.retries_used_up(spent[0].retries, notice)
    if resets_at and not all(source_of(item.inbound) for item in covered):
        services.store.set_reset_time(plan.id, resets_at)
        label = f"Continue {format_when(resets_at, now, zone, name_zone=False)}"
        choices = [Choice(label, f"jobs continue {plan.id}"), *choices]
    _settle(plan, replace(ending, notice=notice), covered, services, choices)


def _other_agents(plan: TurnPlan, failure: Failure, services: TurnServices) -> list[Choice]:
    """Return a choice for each other agent, if this one's account is used up."""
    if failure.kind not in (FailureKind.USAGE_LIMIT, FailureKind.NO_CREDIT):
        return []
    handles = services.agents.for_workspace(plan.setup.workspace).values()
    others = [handle.agent for handle in handles if handle is not plan.agent]
    if plan.guest:  # In a shared chat, only a member may choose the agent.
        others = [agent for agent in others if agent.abilities.guests and plan.rules.private]
    return [Choice(f"Try with {agent.title}", f"agent {agent.name} {plan.id}") for agent in others]


def _settle(
    plan: TurnPlan,
    ending: EndTurn,
    items: Sequence[InboxItem],
    services: TurnServices,
    choices: Sequence[Choice] = (),
) -> None:
    """Send the ending's notice, if it has one, and record that this input is owed nothing more."""
    if ending.notice:
        try:
            message = _full_notice(plan, ending, ending.notice, items, choices, services)
        except Exception:
            log.exception("A notice could not be completed.", extra={"turn": plan.id})
            message = ending.notice
        restored = any(item.restored and item.inbound.job for item in items)
        services.outbox.notify(plan.address, message, plan.id, restored=restored)
    if ending.drop_reason:
        services.store.drop(items, ending.drop_reason)
    else:
        services.store.settle(items)


def _full_notice(
    plan: TurnPlan,
    ending: EndTurn,
    notice: Notice,
    covered: Sequence[InboxItem],
    choices: Sequence[Choice],
    services: TurnServices,
) -> Notice | Send:
    """Add to a notice the events or jobs that it is about, and the choices."""
    inbounds = [item.inbound for item in covered]
    if ending.outcome is Outcome.FAILED and {inbound.kind for inbound in inbounds} == {Kind.EVENT}:
        notice = notices.about_events((inbound.source for inbound in inbounds), notice)
    notice = notices.about_jobs(inbounds, notice)
    if not choices:
        return notice
    menu = Menu(services.outbox.audience.words(plan.address, notice), choices)
    return menu.as_send(services.channels[plan.address].abilities)
