import re

import pytest

from lastword.runtime import notices
from lastword.runtime.commands.registry import all_commands
from tests.simulation.commands import BUILT_IN
from tests.simulation.host import Template
from tests.simulation.running import run_batch
from tests.simulation.shrinking import replay, shrink

START = "state.start()"
BOB = "seat=('bob', 'bob')"


@pytest.fixture(scope="module")
def template():
    with Template.in_memory() as template:
        yield template


def test_every_built_in_command_takes_part():
    assert BUILT_IN.keys() == all_commands().keys(), (
        "Add the command to tests/simulation/commands.py."
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_invariants_hold(template, seed):
    steps, failure = run_batch(template, seed)
    assert not failure, f"Shrink it: python -m tests.simulation --seed {seed} --steps 1\n{failure}"
    assert steps > 500


@pytest.mark.slow
def test_an_undo_that_destroys_an_edit_by_hand_is_found(template, monkeypatch):
    steps = [START, f"state.say({BOB}, plan=['write'])"]
    steps += ["state.undo(age=0, by_hand=True, texts=['undo'])"]
    assert not replay(template, steps)
    restore = "lastword.runtime.workspace.checkpoints.restore"
    monkeypatch.setattr(f"{restore}._is_same", lambda one, other: bool(other))
    assert "The edit by hand" in str(replay(template, steps).error)


@pytest.mark.slow
def test_a_fault_is_found_and_shrunk(template, monkeypatch):
    monkeypatch.setattr("lastword.runtime.notices.STOPPED", notices.COMPACTED)
    needed = [START, f"state.say({BOB}, plan=['think 20'])", f"state.command({BOB}, text='stop')"]
    padded = [START, "state.wait(seconds=2)", needed[1], "state.wait(seconds=2)", needed[2]]
    failure = shrink(template, replay(template, padded), seconds=600)
    assert failure.steps == needed
    assert "No fitting reply to /stop" in str(failure.error)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "command", "found"),
    [
        ("conversation.plans._is_plain_message", "plan", "The plan's turn for .* can write"),
        ("conversation.conversation._turn_group", "queue", "joined another turn"),
    ],
)
def test_a_broken_plan_or_queue_is_found(template, monkeypatch, broken, command, found):
    sent = f"state.say_with({BOB}, command={command!r}, plan=['think 20'])"
    steps = [START, sent, f"state.say({BOB}, plan=['write'])", sent, sent]
    steps += ["state.wait(seconds=35)"] * 3
    assert not replay(template, steps)
    monkeypatch.setattr(f"lastword.runtime.{broken}", lambda item: None)
    assert re.search(found, str(replay(template, steps).error))


@pytest.mark.slow
def test_a_turn_that_starts_during_a_shutdown_leaves_no_status(template):
    gus = "seat=('gus', 'team')"
    steps = [
        "state.start(while_busy='queue', delivery='automatic')",
        "state.change_role(action='owner', person='gus')",
        f"state.ask_and_meet_trouble({BOB}, before=['question'], trouble='restart_service')",
        f"state.meet_a_limit_and_continue({gus}, before=[], after='relay')",
        f"state.line_up_work({gus}, first='build 300', then=[])",
        "state.wait(seconds=90000)",
    ]
    assert not replay(template, steps)
