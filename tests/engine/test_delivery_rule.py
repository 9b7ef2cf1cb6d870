"""What each call of the message tool does to the chat and to the turn."""

from dataclasses import replace
from functools import partial
from unittest.mock import ANY

import pytest

from lastword.runtime import notices
from lastword.runtime.config import DeliveryMode
from lastword.runtime.message_tool import InvalidCall, MessageCall, Skip
from lastword.runtime.turn.effects import (
    AbortRun,
    AnswerCall,
    Deliver,
    EndTurn,
    Outcome,
    Promote,
    Release,
    RunReason,
    StartRun,
)
from lastword.runtime.turn.events import DeliveryDelayed, DeliverySettled, InputAdded, MessageCalled
from lastword.runtime.types.agent import Ended, Said
from lastword.runtime.types.messages import (
    Delivery,
    Edit,
    Intent,
    React,
    Receipt,
    ReleasedBy,
    Send,
    State,
)
from lastword.runtime.utils import limits
from tests.engine import mutants
from tests.engine.helpers import (
    CONFIRMED,
    HERE,
    IN_DOUBT,
    OTHER_CHAT,
    OTHER_TOPIC,
    REFUSED,
    ScriptedTurn,
    deliver,
    replies,
)

EXPLICIT, OMITTED, AUTOMATIC = (
    ReleasedBy.EXPLICIT_FINAL,
    ReleasedBy.OMITTED_FINAL,
    ReleasedBy.AUTOMATIC,
)


def promoted(text, by):
    return Promote(Delivery(0, HERE, Send(text, silent=True), Intent.FINAL, (1,), by))


# message_tool_only


def test_progress_is_shown_silently_and_the_turn_goes_on(play):
    turn = play()
    assert turn.say("Looking", False) == [
        deliver(0, HERE, Send("Looking", silent=True), Intent.PROGRESS)
    ]
    assert replies(turn.settle()) == [(True, "delivered")]
    assert turn.goes_on


def test_a_confirmed_final_releases(play):
    turn = play()
    assert turn.say("Done", True) == [deliver(0, HERE, Send("Done"), Intent.FINAL, (1,), EXPLICIT)]
    assert turn.settle() == [Release(EXPLICIT), AnswerCall("c1", True, "released", {"ids": "55"})]
    assert turn(Ended()) == [EndTurn(Outcome.ANSWERED, (1,), EXPLICIT)]


def test_an_omitted_final_releases(play):
    turn = play()
    assert turn.say("Done") == [deliver(0, HERE, Send("Done"), Intent.FINAL, (1,), OMITTED)]
    assert turn.settle()[0] == Release(OMITTED)
    assert turn(Ended()) == [EndTurn(Outcome.ANSWERED, (1,), OMITTED)]


def test_in_strict_mode_only_an_explicit_final_releases(play):
    turn = play(strict=True)
    assert replies(turn.say_and_settle("Looking")) == [(True, "delivered")]
    assert turn.say_and_settle("Done", True)[0] == Release(EXPLICIT)


def test_a_refused_send_says_why_and_the_turn_goes_on(play):
    turn = play()
    for number, final in enumerate((True, None, False), 1):
        assert turn.say_and_settle("Done", final, receipt=REFUSED) == [
            AnswerCall(f"c{number}", False, "refused", {"reason": "too long"})
        ]
        assert turn.goes_on


def test_a_send_refused_midway_says_which_parts_arrived(play):
    turn = play()
    assert turn.say_and_settle(
        "Long", True, receipt=Receipt(State.FAILED, ("5", "6"), 3, "bad")
    ) == [AnswerCall("c1", False, "partly", {"arrived": 2, "parts": 3, "reason": "bad"})]
    assert turn.goes_on


def test_a_finals_call_gets_no_result_until_the_final_is_confirmed(play):
    turn = play()
    assert [type(effect) for effect in turn.say("Done", True)] == [Deliver]
    assert turn(DeliveryDelayed(0)) == []
    assert not turn.turn.had_last_word and not turn.turn.takes_input
    assert turn.settle()[0] == Release(EXPLICIT)


def test_slow_progress_stays_queued_and_does_not_hold_the_model(play):
    turn = play()
    turn.say("Looking", False)
    assert replies(turn(DeliveryDelayed(0))) == [(True, "queued")]
    assert turn.settle() == []


def test_a_send_to_another_chat_or_topic_never_releases(play):
    turn = play()
    for target in (OTHER_CHAT, OTHER_TOPIC):
        for final in (True, None, False):
            [effect] = turn.say(f"Hi {final}", final, to=target)
            assert (effect.delivery.target, effect.delivery.intent) == (target, Intent.CROSS_CHAT)
            assert replies(turn.settle()) == [(True, "delivered")]
    assert turn.goes_on


def test_react_and_edit_never_release(play):
    turn = play()
    for outbound in (React("5", "👍"), Edit("5", "New")):
        for final in (True, None):
            assert [e.delivery.outbound for e in turn.call(MessageCall(HERE, outbound, final))] == [
                outbound
            ]
            assert replies(turn.settle(Receipt(State.CONFIRMED))) == [(True, "applied")]
    assert turn.goes_on


def test_skip_ends_the_turn_in_silence(play):
    turn = play(addressed=False)
    assert turn.call(Skip()) == [Release(None), AnswerCall("c1", True, "skipped")]
    assert turn(Ended()) == [EndTurn(Outcome.SILENT, (1,))]


def test_skip_is_refused_if_a_person_addressed_the_bot(play):
    turn = play()
    assert replies(turn.call(Skip())) == [(False, "skip_addressed")]
    assert turn.goes_on


def test_skip_is_refused_after_progress_that_the_chat_may_show(play):
    turn = play(addressed=False)
    turn.say_and_settle("Looking", False, receipt=IN_DOUBT)
    assert replies(turn.call(Skip())) == [(False, "skip_after_progress")]
    assert turn.goes_on

    turn = play(addressed=False)
    turn.say_and_settle("Looking", False, receipt=REFUSED)
    turn.say_and_settle("For you", to=OTHER_CHAT)
    assert turn.call(Skip())[0] == Release(None)


def test_a_call_after_the_release_sends_nothing(play):
    turn = play()
    turn.say_and_settle("Done", True)
    assert replies(turn.say("And more", True)) == [(False, "after_release")]
    assert turn(Ended()) == [EndTurn(Outcome.ANSWERED, (1,), EXPLICIT)]
    assert replies(turn.say("Much later", False)) == [(False, "after_release")]


def test_calls_go_in_order_so_two_finals_give_one_answer(play):
    turn = play()
    turn.say("Looking", False)
    assert turn.say("One", True) == turn.say("Two", True) == []
    assert [type(effect) for effect in turn.settle()] == [AnswerCall, Deliver]
    release, *rest = turn.settle()
    assert release == Release(EXPLICIT)
    assert replies(rest) == [(True, "released"), (False, "after_release")]


def test_progress_that_is_repeated_as_the_final_is_not_sent_again(play):
    turn = play()
    turn.say_and_settle("Done", False)
    assert turn.say("Done", True)[:2] == [promoted("Done", EXPLICIT), Release(EXPLICIT)]


def test_the_model_is_told_that_repeated_progress_was_not_sent_again(play):
    turn = play()
    turn.say_and_settle("Looking", False)
    assert turn.say("Looking", False) == [AnswerCall("c2", True, "repeated", ANY)]


def test_a_message_is_sent_again_if_its_first_copy_was_unconfirmed(play):
    turn = play()
    assert replies(turn.say_and_settle("Done", False, receipt=IN_DOUBT)) == [(False, "in_doubt")]
    assert turn.say("Done", True) == [deliver(1, HERE, Send("Done"), Intent.FINAL, (1,), EXPLICIT)]


def test_a_bad_call_is_explained_and_the_turn_goes_on(play):
    turn = play()
    assert turn.call(InvalidCall("No.")) == [AnswerCall("c1", False, "invalid", {"why": "No."})]
    assert turn.goes_on


def test_past_the_limit_on_sends_only_a_final_goes_out(play):
    turn = play()
    for number in range(limits.SENDS_PER_TURN):
        assert replies(turn.say_and_settle(f"Step {number}", False)) == [(True, "delivered")]
    assert replies(turn.say("One more", False)) == [(False, "too_many_sends")]
    assert turn.say_and_settle("Done", True)[0] == Release(EXPLICIT)


def test_past_the_limit_on_calls_the_turn_fails(play):
    turn = play()
    for _ in range(limits.CALLS_PER_TURN):
        assert replies(turn.call(Skip())) == [(False, "skip_addressed")]
    abort, close = turn.call(Skip())
    assert (abort, close.outcome, close.notice) == (AbortRun(), Outcome.FAILED, notices.LOOPING)


# automatic


def test_in_automatic_mode_sends_never_release(play):
    turn = play(mode=DeliveryMode.AUTOMATIC)
    for final in (True, None):
        assert replies(turn.say_and_settle(f"Looking {final}", final)) == [(True, "delivered")]
    assert turn.goes_on


def test_in_automatic_mode_the_closing_prose_is_the_answer(play):
    turn = play(mode=DeliveryMode.AUTOMATIC)
    assert turn(Said("Clean.", closing=True)) == []
    assert turn(Ended()) == [deliver(0, HERE, Send("Clean."), Intent.FINAL, (1,), AUTOMATIC)]
    assert turn.settle() == [EndTurn(Outcome.ANSWERED, (1,), AUTOMATIC)]


def test_commentary_is_never_delivered(play):
    turn = play(mode=DeliveryMode.AUTOMATIC)
    turn(Said("Hmm.", closing=False))
    assert turn(Ended()) == [StartRun(RunReason.REMINDER, (1,))]


def test_closing_prose_that_the_tool_has_sent_is_not_sent_again(play):
    turn = play(mode=DeliveryMode.AUTOMATIC)
    turn.say_and_settle("Clean.")
    turn(Said("Clean.\n", closing=True))
    assert turn(Ended()) == [
        promoted("Clean.", AUTOMATIC),
        EndTurn(Outcome.ANSWERED, (1,), AUTOMATIC),
    ]


# Each rule, with its test and a machine that lacks it

MUTANTS = {
    "progress goes on": (
        test_progress_is_shown_silently_and_the_turn_goes_on,
        mutants.changing_calls(lambda call: call.final is False, final=None),
    ),
    "progress is silent": (
        test_progress_is_shown_silently_and_the_turn_goes_on,
        mutants.changing_effects(Deliver, mutants.with_sound),
    ),
    "true releases": (
        test_a_confirmed_final_releases,
        mutants.changing_calls(lambda call: call.final, final=False),
    ),
    "omitted releases": (test_an_omitted_final_releases, mutants.machine(rules={"strict": True})),
    "strict": (
        test_in_strict_mode_only_an_explicit_final_releases,
        mutants.machine(rules={"strict": False}),
    ),
    "refused goes on": (
        test_a_refused_send_says_why_and_the_turn_goes_on,
        mutants.changing_events(DeliverySettled, lambda event: replace(event, receipt=CONFIRMED)),
    ),
    "refused says so": (
        test_a_refused_send_says_why_and_the_turn_goes_on,
        mutants.reporting_success_for("refused"),
    ),
    "unconfirmed is held": (
        test_a_finals_call_gets_no_result_until_the_final_is_confirmed,
        mutants.changing_events(
            DeliveryDelayed, lambda event: DeliverySettled(event.delivery, CONFIRMED)
        ),
    ),
    "another chat": (
        test_a_send_to_another_chat_or_topic_never_releases,
        mutants.changing_calls(lambda call: call.target.chat != HERE.chat, target=HERE),
    ),
    "another topic": (
        test_a_send_to_another_chat_or_topic_never_releases,
        mutants.changing_calls(lambda call: call.target.chat == HERE.chat, target=HERE),
    ),
    "react and edit": (
        test_react_and_edit_never_release,
        mutants.changing_calls(
            lambda call: isinstance(call.outbound, React | Edit), outbound=Send("As a send")
        ),
    ),
    "skip is silent": (
        test_skip_ends_the_turn_in_silence,
        mutants.changing_events(
            MessageCalled,
            lambda e: replace(e, request=InvalidCall("No.")) if e.request == Skip() else e,
        ),
    ),
    "skip when addressed": (
        test_skip_is_refused_if_a_person_addressed_the_bot,
        mutants.changing_events(
            InputAdded, lambda event: InputAdded(dict.fromkeys(event.inputs, False))
        ),
    ),
    "skip after progress": (
        test_skip_is_refused_after_progress_that_the_chat_may_show,
        mutants.changing_events(
            DeliverySettled,
            lambda e: replace(e, receipt=REFUSED) if e.receipt.state is State.UNKNOWN else e,
        ),
    ),
    "after the release": (
        test_a_call_after_the_release_sends_nothing,
        mutants.reporting_success_for("after_release"),
    ),
    "calls in order": (
        test_calls_go_in_order_so_two_finals_give_one_answer,
        mutants.reporting_success_for("after_release"),
    ),
    "automatic sends": (
        test_in_automatic_mode_sends_never_release,
        mutants.machine(rules={"mode": DeliveryMode.MESSAGE_TOOL_ONLY}),
    ),
    "automatic prose": (
        test_in_automatic_mode_the_closing_prose_is_the_answer,
        mutants.changing_events(Said, lambda event: replace(event, closing=False)),
    ),
    "commentary": (
        test_commentary_is_never_delivered,
        mutants.changing_events(Said, lambda event: replace(event, closing=True)),
    ),
    "prose sent already": (
        test_closing_prose_that_the_tool_has_sent_is_not_sent_again,
        mutants.changing_events(Said, lambda event: replace(event, text=f"\u2060{event.text}")),
    ),
}


@pytest.mark.parametrize("rule", MUTANTS)
def test_the_test_of_each_rule_fails_on_a_machine_that_lacks_the_rule(rule):
    test, mutant = MUTANTS[rule]
    test(partial(ScriptedTurn, mutants.machine()))
    with pytest.raises(AssertionError):
        test(partial(ScriptedTurn, mutant))
