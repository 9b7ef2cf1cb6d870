"""Takes each rule out of a copy of the turn machine, and expects that rule's test to fail."""

import inspect
import sys
from functools import partial
from types import ModuleType

import pytest

from runtime.turn import machine as turn
from tests.engine import test_delivery_rule as rule
from tests.engine.helpers import Play

MUTANTS = {  # the test, the rule as the source has it, and what takes its place
    "progress goes on": (
        rule.test_progress_is_shown_silently_and_the_turn_goes_on,
        "call.final is None and not",
        "not call.final and not",
    ),
    "progress is silent": (
        rule.test_progress_is_shown_silently_and_the_turn_goes_on,
        "silent=True",
        "silent=False",
    ),
    "true releases": (rule.test_a_confirmed_final_releases, "call.final is True", "False"),
    "omitted releases": (rule.test_an_omitted_final_releases, "call.final is None", "False"),
    "strict": (rule.test_under_the_strict_rule_only_true_releases, " and not self.strict", ""),
    "refused goes on": (
        rule.test_a_refused_send_says_why_and_the_turn_goes_on,
        "elif receipt.state is State.CONFIRMED:",
        "elif True:",
    ),
    "refused says so": (
        rule.test_a_refused_send_says_why_and_the_turn_goes_on,
        'False, "refused", reason=reason',
        'True, "delivered"',
    ),
    "unconfirmed is held": (
        rule.test_an_unconfirmed_final_holds_its_call,
        "== send and not self._final_held",
        "== send",
    ),
    "another chat": (
        rule.test_another_chat_or_topic_never_releases,
        "call.target != self.source",
        "False",
    ),
    "another topic": (
        rule.test_another_chat_or_topic_never_releases,
        "call.target != self.source",
        "call.target.chat != self.source.chat",
    ),
    "react and edit": (
        rule.test_react_and_edit_never_release,
        "not isinstance(call.speech, Send) or ",
        "",
    ),
    "skip is silent": (
        rule.test_skip_ends_the_turn_in_silence,
        "self._released = Close(Outcome.SILENT, in_view)",
        "pass",
    ),
    "skip when addressed": (
        rule.test_skip_is_refused_if_a_person_addressed_the_bot,
        "any(self.inputs[each] for each in in_view)",
        "False",
    ),
    "skip after progress": (
        rule.test_skip_is_refused_after_progress_that_the_chat_may_show,
        "if self._has_spoken",
        "if False",
    ),
    "after the release": (
        rule.test_a_call_after_the_release_sends_nothing,
        "case _ if self._released:",
        "case _ if False:",
    ),
    "after the close": (
        rule.test_a_call_after_the_release_sends_nothing,
        "if self.closed:",
        "if False:",
    ),
    "calls in order": (
        rule.test_calls_go_in_order_so_two_finals_give_one_answer,
        "self._calls and not self._waiting",
        "self._calls",
    ),
    "automatic sends": (
        rule.test_in_automatic_mode_sends_never_release,
        " or self.mode is DeliveryMode.AUTOMATIC",
        "",
    ),
    "automatic prose": (
        rule.test_in_automatic_mode_the_closing_prose_is_the_answer,
        "self.rules.mode is DeliveryMode.AUTOMATIC",
        "False",
    ),
    "commentary": (rule.test_commentary_is_never_delivered, "text, closing=True", "text"),
    "prose sent already": (
        rule.test_closing_prose_that_the_tool_has_sent_is_not_sent_again,
        "if self._shows(each, wanted)",
        "if False",
    ),
}


@pytest.mark.parametrize("name", MUTANTS)
def test_without_its_rule_the_test_fails(name, monkeypatch):
    test, present, absent = MUTANTS[name]
    source = inspect.getsource(turn)
    assert source.count(present) == 1, "The rule has been reworded: bring MUTANTS up to date."

    def play(source):
        copy = ModuleType("copy_of_turn")
        monkeypatch.setitem(sys.modules, copy.__name__, copy)
        exec(source, vars(copy))
        return partial(Play, copy)

    test(play(source))
    mutant = play(source.replace(present, absent))
    with pytest.raises(AssertionError):
        test(mutant)
