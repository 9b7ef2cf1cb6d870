"""Commands that the real Codex leaves running are reported when they end, and hide no stall."""

from dataclasses import replace

import pytest

from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.runtime.store.reports.audit import audit
from lastword.testing import Gate, final, hang, progress, schedule, shell, skip
from tests.events.helpers import after, leave_running, sources


def report(chat):
    return audit(chat.home.database, chat.clock.now())


@pytest.mark.parametrize("ending", ["restart", "crash", "crash of Codex"])
@pytest.mark.slow
async def test_a_background_command_killed_by_a_restart_is_reported_once(chat, ending):
    chat.model.will(leave_running("sleep 300"), final("Started."), skip(), final("It was cut off."))
    await chat.send("Build")
    assert report(chat).background == {"running": 1}
    await (chat.crash_codex() if "Codex" in ending else chat.restart(crash=ending == "crash"))
    await chat.receives("It was cut off.")
    assert "A restart ended a command" in chat.model.requests[2].news
    assert "$ sleep 300" in chat.model.requests[2].news
    await chat.settle()
    await chat.send("/status")
    assert "background" not in chat.texts[-1]
    assert (report(chat).background, report(chat).findings) == ({"lost": 1}, [])


@pytest.mark.slow
async def test_a_background_result_joins_the_turn_that_started_the_command(chat):
    async def answer_once_it_has_joined(request):
        await chat.steered("background:1")
        return progress("Still at it")

    chat.model.will(leave_running(f"{after('go')}; echo built-$((6*7))"))
    chat.model.will(shell("touch go; sleep 0.5"), answer_once_it_has_joined, final("Built."))
    turn = await chat.send("Build")
    assert "built-42" in chat.model.last.text
    assert sources(await chat.settle()) == [["telegram", "background"]]
    assert {inbound.person for inbound in turn.inputs} == {"telegram:1001"}


@pytest.mark.slow
async def test_a_background_result_joins_a_later_turn(chat):
    chat.model.will(leave_running(f"{after('go')}; echo built-$((6*7))"), final("Started."))
    await chat.send("Build")
    chat.model.will(gate := Gate(), progress("On it"), final("Both are done."))
    chat.post("Something else")
    await gate.reached()
    (chat.workspace / "go").touch()
    await chat.steered("background:1")
    gate.open()
    assert sources(await chat.settle()) == [["telegram"], ["telegram", "background"]]
    assert "built-42" in chat.model.last.news


@pytest.mark.slow
async def test_a_later_call_that_reuses_its_id_does_not_end_a_background_command(chat):
    def with_the_same_id(step):  # Some providers number the calls of each response from zero.
        return replace(step, parts=tuple(part | {"call_id": "call_0"} for part in step.parts))

    build = leave_running(f"{after('go')}; echo built-$((6*7))")
    chat.model.will(with_the_same_id(build), final("Started."))
    await chat.send("Build")
    chat.model.will(with_the_same_id(shell("true")), final("Done."), final("Built."))
    await chat.send("Something else")
    (chat.workspace / "go").touch()
    await chat.receives("Built.")
    assert "built-42" in chat.model.last.news


async def test_a_background_command_does_not_hide_a_stalled_turn(chat):
    chat.model.will(leave_running("sleep 300"), gate := Gate(), hang())
    asked = chat.post("Serve")
    await gate.reached()
    await chat.until(lambda: chat.rows("SELECT id FROM background_commands"))
    # After each step of the clock, the agent has a chance to claim that it is still working.
    await chat.until(lambda: chat.clock.elapse(100) or chat.texts)
    assert ((await chat.turn_of(asked)).outcome, chat.texts) == ("failed", [words(notices.STALLED)])


@pytest.mark.slow
async def test_status_and_jobs_list_background_commands_and_one_can_be_cancelled(chat):
    chat.model.will(leave_running(f"{after('go')}; touch survived"), schedule("Tea", in_s=600))
    chat.model.will(leave_running(f"{after('go')}; sleep 0.2"), final("Started."), final("Done."))
    await chat.send("Build twice")
    await chat.send("/status")
    assert chat.texts[-1].count("In the background: until") == 2
    await chat.send("/jobs")
    assert [*chat.messages[-1].buttons] == ["Cancel job 1", "Cancel command 1", "Cancel command 2"]
    await chat.press("Cancel command 1")
    await chat.receives("Stopped command 1")
    (chat.workspace / "go").touch()
    await chat.receives("Done.")
    await chat.settle()
    assert not (chat.workspace / "survived").exists()
    assert report(chat).background == {"closed": 1, "finished": 1}
