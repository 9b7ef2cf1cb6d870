"""Every way in which a turn ends, and the input that its last word covers."""

import pytest

from lastword.runtime import notices
from lastword.runtime.message_tool import Skip
from lastword.runtime.turn.effects import (
    AbortRun,
    Deliver,
    DropUnsent,
    EndTurn,
    Outcome,
    RunReason,
    StartRun,
    SteerRun,
)
from lastword.runtime.turn.events import (
    AccessRevoked,
    InputAdded,
    RunStarted,
    RuntimeFailure,
    Stalled,
    StepFinished,
    Stop,
)
from lastword.runtime.types.agent import Died, Ended, Failure, FailureKind, Said, Seen
from lastword.runtime.types.messages import Intent, ReleasedBy, Send
from tests.engine.helpers import GIVEN_UP, HERE, REFUSED, UNREACHABLE, deliver, replies

NO_LOGIN = Failure(FailureKind.LOGIN, "401")
RECOVER = [StartRun(RunReason.RECOVERY, (1,))]


def ending(effects):
    """Return the outcome, the covered input and the notice of the effect that ends the turn."""
    close = effects[-1]
    assert isinstance(close, EndTurn), effects
    assert not any(isinstance(effect, StartRun | Deliver) for effect in effects)
    return close.outcome, close.input_ids, close.notice


@pytest.mark.parametrize("event", [Ended(), Ended(NO_LOGIN), Died(), Stalled()], ids=repr)
def test_nothing_follows_a_confirmed_final(play, event):
    turn = play()
    turn.say_and_settle("Done", True)
    assert turn(Stop()) == []
    assert ending(turn(event)) == (Outcome.ANSWERED, (1,), None)
    assert turn(Died()) == turn(Ended()) == []


@pytest.mark.parametrize(
    ("event", "note_key"), [(Ended(), None), (Ended(intact=False), "arrived"), (Died(), "arrived")]
)
def test_the_model_is_told_of_a_final_whose_result_it_may_lack(play, event, note_key):
    turn = play()
    turn.say_and_settle("Done", True)
    assert [effect.note_key for effect in turn(event)] == [note_key]


@pytest.mark.parametrize("with_progress", [True, False])
def test_a_run_without_a_final_gets_one_reminder_and_then_a_notice(play, with_progress):
    turn = play()
    if with_progress:
        turn.say_and_settle("On it", False)
    assert turn(Ended()) == [StartRun(RunReason.REMINDER, (1,))]
    assert ending(turn(Ended())) == (Outcome.FAILED, (1,), notices.NO_ANSWER)


def test_after_the_reminder_a_private_chat_gets_the_closing_prose(play):
    turn = play()
    turn(Said("4", closing=True))
    assert turn(Ended()) == [StartRun(RunReason.REMINDER, (1,))]
    assert turn(Ended()) == [deliver(0, HERE, Send("4"), Intent.FINAL, (1,), ReleasedBy.FALLBACK)]
    assert turn.settle() == [EndTurn(Outcome.ANSWERED, (1,), ReleasedBy.FALLBACK)]


def test_a_group_never_gets_private_prose(play):
    turn = play(private=False)
    turn(Ended())
    turn(Said("4", closing=True))
    assert ending(turn(Ended())) == (Outcome.FAILED, (1,), notices.NO_ANSWER)


@pytest.mark.parametrize("kind", FailureKind)
def test_a_provider_failure_ends_in_a_notice_with_no_reminder(play, kind):
    failure = Failure(kind, "It broke.")
    assert ending(play()(Ended(failure))) == (Outcome.FAILED, (1,), notices.agent_failure(failure))


def test_three_crashes_of_agent_or_bot_without_progress_end_in_a_notice(play):
    turn = play()
    assert turn(Died()) == RECOVER
    turn(RunStarted())
    assert turn.restart() == RECOVER
    turn(RunStarted())
    effects = turn(Died())
    assert ending(effects) == (Outcome.FAILED, (1,), notices.CRASHED)
    assert effects[-1].discard_thread


def ran_a_command(turn):
    turn(RunStarted())
    turn(StepFinished())


def sent_progress(turn):
    turn(RunStarted())
    turn.say_and_settle(f"Step {turn.turn.attempts.recoveries}", False)


@pytest.mark.parametrize("between", [ran_a_command, sent_progress, lambda turn: None])
@pytest.mark.parametrize(("only_turn", "limit"), [(True, 8), (False, 20)])
def test_crashes_after_progress_or_before_the_run_starts_have_a_higher_limit(
    play, between, only_turn, limit
):
    turn = play()
    for _ in range(limit):
        between(turn)
        assert turn.restart(only_turn=only_turn) == RECOVER
    assert ending(turn.restart(only_turn=only_turn)) == (Outcome.FAILED, (1,), notices.CRASHED)


def test_an_orderly_stop_uses_up_no_recovery(play):
    turn = play()
    for _ in range(4):
        turn(RunStarted())
        assert turn.restart(crashed=False) == RECOVER
    assert turn(Died()) == RECOVER


def test_orderly_stops_count_only_while_the_agent_is_at_work(play):
    turn = play()
    for _ in range(20):
        assert turn.restart(crashed=False) == RECOVER
    for _ in range(4):
        turn(RunStarted())
        assert turn.restart(crashed=False) == RECOVER
    turn(RunStarted())
    assert ending(turn.restart(crashed=False)) == (Outcome.FAILED, (1,), notices.RESTARTED)


@pytest.mark.parametrize("who", ["codex", "lastword"])
def test_an_unsent_final_outlives_a_crash_with_no_rerun(play, who):
    turn = play()
    turn.say("Done", True)
    assert (turn(Died()) if who == "codex" else turn.restart()) == []
    effects = turn.settle()
    assert ending(effects) == (Outcome.ANSWERED, (1,), None)
    assert effects[-1].note_key == "arrived"


def test_a_restart_closes_a_turn_whose_final_was_confirmed(play):
    turn = play()
    turn.say_and_settle("Done", True)
    assert ending(turn.restart()) == (Outcome.ANSWERED, (1,), None)


def test_a_restart_after_a_refused_final_starts_a_recovery(play):
    turn = play()
    turn.say_and_settle("Done", True, receipt=REFUSED)
    assert turn.restart() == RECOVER


@pytest.mark.parametrize("receipt", [GIVEN_UP, UNREACHABLE], ids=["given up", "unreachable"])
def test_a_final_that_cannot_be_delivered_ends_in_a_notice(play, receipt):
    effects = play().say_and_settle("Done", True, receipt=receipt)
    assert ending(effects) == (Outcome.FAILED, (1,), notices.undelivered(receipt.error))
    assert (effects[0], effects[-1].note_key) == (AbortRun(), "undelivered")


def test_a_stall_ends_in_a_notice(play):
    effects = play()(Stalled())
    assert (effects[0], ending(effects)) == (AbortRun(), (Outcome.FAILED, (1,), notices.STALLED))


def test_stop_ends_the_work_drops_what_is_unsent_and_covers_all_input(play):
    turn = play()
    turn(InputAdded({2: True}))
    turn.say("Done", True)
    assert turn(Stop()) == [
        AbortRun(),
        DropUnsent(),
        EndTurn(Outcome.STOPPED, (1, 2), None, notices.STOPPED, note_key="stopped"),
    ]


def test_a_fault_of_the_runtime_ends_in_a_notice_unless_the_answer_is_on_its_way(play):
    assert ending(play()(RuntimeFailure("Sorry.", "a bug"))) == (Outcome.FAILED, (1,), "Sorry.")
    turn = play()
    turn.say("Done", True)
    assert turn(RuntimeFailure("Sorry.", "a bug")) == [AbortRun()]
    assert ending(turn.settle()) == (Outcome.ANSWERED, (1,), None)


def test_a_removed_persons_turn_ends_silently_and_covers_only_their_input(play):
    turn = play()
    turn(InputAdded({2: True}))
    effects = turn(AccessRevoked((1,), "removed"))
    assert (effects[:2], effects[-1].drop_reason) == ([AbortRun(), DropUnsent()], "removed")
    assert ending(effects) == (Outcome.STOPPED, (1,), None)


def test_a_call_that_arrives_after_its_run_was_aborted_sends_nothing(play):
    turn = play()
    turn.say("Done", True)
    assert turn(RuntimeFailure("Sorry.", "a bug")) == [AbortRun()]
    assert replies(turn.say("A second answer", True)) == [(False, "after_release")]


# Input during a turn


def test_a_final_covers_steered_input_that_the_model_had_seen(play):
    turn = play()
    assert turn(InputAdded({2: True})) == [SteerRun((2,))]
    turn(Seen((2,)))
    turn.say_and_settle("Both done", True)
    assert ending(turn(Ended())) == (Outcome.ANSWERED, (1, 2), None)


@pytest.mark.parametrize("restarts", [True, False])
def test_a_final_does_not_cover_input_that_the_model_saw_after_writing_it(play, restarts):
    turn = play()
    turn(InputAdded({2: True}))
    turn.say("Done", True)
    turn(Seen((2,)))
    turn.settle()
    assert ending(turn.restart() if restarts else turn(Ended())) == (Outcome.ANSWERED, (1,), None)


def test_a_skip_does_not_cover_a_message_that_the_model_had_not_seen(play):
    turn = play(addressed=False)
    turn(InputAdded({2: True}))
    turn.call(Skip())
    assert ending(turn(Ended())) == (Outcome.SILENT, (1,), None)
