"""Each rule's test must fail on a machine that lacks the rule.

Such a machine is the real one with what goes in or comes out bent, so no source text is involved.
"""

from dataclasses import replace
from functools import partial

import pytest

from lastword.runtime.config import DeliveryMode
from lastword.runtime.message_tool import InvalidCall, MessageCall, Skip
from lastword.runtime.turn.effects import AnswerCall, Deliver
from lastword.runtime.turn.events import DeliveryDelayed, DeliverySettled, InputAdded, MessageCalled
from lastword.runtime.turn.machine import TurnMachine
from lastword.runtime.types.agent import Said
from lastword.runtime.types.messages import Edit, React, Send, State
from tests.engine import test_delivery_rule as rule
from tests.engine.helpers import CONFIRMED, HERE, REFUSED, Play


def bent(*, rules=None, hears=lambda event: event, does=lambda effect: effect):
    class Bent(TurnMachine):
        def __init__(self, real_rules, ids):
            super().__init__(replace(real_rules, **rules or {}), ids)

        def handle(self, event):
            return [does(each) for each in super().handle(hears(event))]

    return Bent


def hearing(kind, change):
    return bent(hears=lambda event: change(event) if isinstance(event, kind) else event)


def doing(kind, change):
    return bent(does=lambda effect: change(effect) if isinstance(effect, kind) else effect)


def reading(applies, **changes):
    """It takes some calls of the message tool for others."""

    def change(called):
        fits = isinstance(called.request, MessageCall) and applies(called.request)
        return replace(called, request=replace(called.request, **changes)) if fits else called

    return hearing(MessageCalled, change)


def aloud(deliver):
    speech = replace(deliver.delivery.speech, silent=False)
    return Deliver(replace(deliver.delivery, speech=speech))


def a_success(*keys):
    return doing(AnswerCall, lambda e: replace(e, ok=True, key="delivered") if e.key in keys else e)


WITHOUT = {
    "progress goes on": (
        rule.test_progress_is_shown_silently_and_the_turn_goes_on,
        reading(lambda call: call.final is False, final=None),
    ),
    "progress is silent": (
        rule.test_progress_is_shown_silently_and_the_turn_goes_on,
        doing(Deliver, aloud),
    ),
    "true releases": (
        rule.test_a_confirmed_final_releases,
        reading(lambda call: call.final, final=False),
    ),
    "omitted releases": (rule.test_an_omitted_final_releases, bent(rules={"strict": True})),
    "strict": (rule.test_under_the_strict_rule_only_true_releases, bent(rules={"strict": False})),
    "refused goes on": (
        rule.test_a_refused_send_says_why_and_the_turn_goes_on,
        hearing(DeliverySettled, lambda event: replace(event, receipt=CONFIRMED)),
    ),
    "refused says so": (
        rule.test_a_refused_send_says_why_and_the_turn_goes_on,
        a_success("refused"),
    ),
    "unconfirmed is held": (
        rule.test_an_unconfirmed_final_holds_its_call,
        hearing(DeliveryDelayed, lambda event: DeliverySettled(event.delivery, CONFIRMED)),
    ),
    "another chat": (
        rule.test_another_chat_or_topic_never_releases,
        reading(lambda call: call.target.chat != HERE.chat, target=HERE),
    ),
    "another topic": (
        rule.test_another_chat_or_topic_never_releases,
        reading(lambda call: call.target.chat == HERE.chat, target=HERE),
    ),
    "react and edit": (
        rule.test_react_and_edit_never_release,
        reading(lambda call: isinstance(call.speech, React | Edit), speech=Send("As a send")),
    ),
    "skip is silent": (
        rule.test_skip_ends_the_turn_in_silence,
        hearing(
            MessageCalled,
            lambda e: replace(e, request=InvalidCall("No.")) if e.request == Skip() else e,
        ),
    ),
    "skip when addressed": (
        rule.test_skip_is_refused_if_a_person_addressed_the_bot,
        hearing(InputAdded, lambda event: InputAdded(dict.fromkeys(event.inputs, False))),
    ),
    "skip after progress": (
        rule.test_skip_is_refused_after_progress_that_the_chat_may_show,
        hearing(
            DeliverySettled,
            lambda e: replace(e, receipt=REFUSED) if e.receipt.state is State.UNKNOWN else e,
        ),
    ),
    "after the release": (
        rule.test_a_call_after_the_release_sends_nothing,
        a_success("after_release"),
    ),
    "calls in order": (
        rule.test_calls_go_in_order_so_two_finals_give_one_answer,
        a_success("after_release"),
    ),
    "automatic sends": (
        rule.test_in_automatic_mode_sends_never_release,
        bent(rules={"mode": DeliveryMode.MESSAGE_TOOL_ONLY}),
    ),
    "automatic prose": (
        rule.test_in_automatic_mode_the_closing_prose_is_the_answer,
        hearing(Said, lambda event: replace(event, closing=False)),
    ),
    "commentary": (
        rule.test_commentary_is_never_delivered,
        hearing(Said, lambda event: replace(event, closing=True)),
    ),
    "prose sent already": (
        rule.test_closing_prose_that_the_tool_has_sent_is_not_sent_again,
        hearing(Said, lambda event: replace(event, text=f"\u2060{event.text}")),
    ),
}


@pytest.mark.parametrize("name", WITHOUT)
def test_without_its_rule_the_test_fails(name):
    test, machine = WITHOUT[name]
    test(partial(Play, bent()))
    with pytest.raises(AssertionError):
        test(partial(Play, machine))
