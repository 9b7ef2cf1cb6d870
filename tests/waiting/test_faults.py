"""An exception in the engine ends only the affected work, with a notice. The chat goes on."""

from dataclasses import replace

import pytest

from lastword import hide_secret
from lastword.runtime import notices
from lastword.runtime.approvals.manager import ApprovalManager
from lastword.runtime.conversation.background import BackgroundTracker
from lastword.runtime.notices import words
from lastword.runtime.prompting.builder import PromptBuilder
from lastword.runtime.state.workspaces import Workspaces
from lastword.runtime.store.timeline import TurnEventKind
from lastword.runtime.turn.conflicts import ConflictTracker
from lastword.runtime.turn.factory import TurnFactory
from lastword.runtime.turn.machine import TurnMachine
from lastword.runtime.turn.recorder import TurnRecorder
from lastword.runtime.turn.runner import TurnRunner
from lastword.runtime.types.menu import Menu
from lastword.runtime.workspace.attachments import Attachments
from lastword.testing import Gate, final, hang, progress, provider_error, schedule, shell
from tests.waiting.helpers import findings


@pytest.fixture
def bug(monkeypatch):
    """Return a function that makes a method raise, until `goes_on` takes the bug out."""

    def raises(*arguments, **options):
        raise ZeroDivisionError

    return lambda owner, method: monkeypatch.setattr(owner, method, raises)


@pytest.fixture
def goes_on(chat, monkeypatch):
    async def check():
        await chat.settle()
        monkeypatch.undo()
        chat.model.will(final("Still here."))
        await chat.send("Are you there?")
        assert (chat.texts[-1], findings(chat)) == ("Still here.", [])

    return check


@pytest.mark.parametrize(
    ("owner", "method", "asks_model"),
    [
        (TurnMachine, "handle", False),
        (TurnMachine, "_process_message", True),
        (Workspaces, "origin", False),
        (TurnRunner, "_start_run", False),
    ],
)
async def test_a_fault_in_a_turn_ends_it_in_a_notice(chat, bug, goes_on, owner, method, asks_model):
    bug(owner, method)
    if asks_model:
        chat.model.will(final("Hello."))
    await chat.send("Hello")
    assert chat.texts == [words(notices.BUG)]
    await goes_on()


async def test_a_fault_in_steering_ends_the_turn_for_all_its_input(chat, monkeypatch, goes_on):
    record = TurnRecorder.record

    def record_all_but_input(recorder, kind, /, **details):
        if kind is TurnEventKind.INPUT:
            raise ZeroDivisionError
        record(recorder, kind, **details)

    chat.model.will(hang())
    chat.post("Work")
    await chat.until(lambda: chat.model.count)
    monkeypatch.setattr(TurnRecorder, "record", record_all_but_input)
    await chat.send("And this")
    assert chat.texts == [words(notices.BUG)]
    await goes_on()


@pytest.mark.parametrize(
    ("owner", "method"),
    [(TurnMachine, "_run_ended"), (ConflictTracker, "turn_ended"), (ApprovalManager, "withdraw")],
)
async def test_a_fault_after_the_answer_adds_no_notice(chat, bug, goes_on, owner, method):
    bug(owner, method)
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    assert chat.texts == ["Hello."]
    await goes_on()


async def test_a_fault_in_a_notices_buttons_leaves_its_text(chat, bug, goes_on):
    bug(Menu, "as_send")
    chat.model.will(provider_error("usage_limit_reached"))
    await chat.send("Hello")
    assert "usage limit" in chat.texts[0]
    await goes_on()


@pytest.mark.parametrize(("owner", "method"), [(TurnFactory, "reopen"), (PromptBuilder, "input")])
async def test_a_turn_that_cannot_be_restored_ends_in_a_notice(chat, bug, goes_on, owner, method):
    chat.model.will(hang())
    chat.post("Work")
    await chat.until(lambda: chat.model.count)
    await chat.stop()
    bug(owner, method)
    await chat.start()
    await chat.receives(words(notices.BUG))
    await goes_on()


async def test_a_fault_in_a_compaction_ends_it_in_a_notice(chat, agent, bug, goes_on):
    agent.abilities = replace(agent.abilities, compact=True)
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    bug(TurnFactory, "setup")
    await chat.send("/compact")
    await chat.receives(words(notices.BUG))
    await goes_on()


async def test_a_fault_in_a_commands_answer_ends_it_in_a_notice(chat, bug, goes_on):
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    await chat.send("/new")
    bug(Menu, "as_send")
    await chat.send("/resume")
    assert chat.texts[-1] == words(notices.BUG)
    await goes_on()


async def test_a_fault_in_fetching_a_file_ends_its_message_in_a_notice(chat, bug, goes_on):
    bug(Attachments, "fetch")
    await chat.send("Read this", file=("notes.txt", b"Notes"))
    assert chat.texts == [words(notices.BUG)]
    await goes_on()


async def test_a_fault_in_a_jobs_approval_ends_in_a_notice_that_quotes_the_job(chat, bug, goes_on):
    chat.model.will(schedule("Deploy the site", in_s=600), final("Yes."), shell("x", ask="To do"))
    await chat.send("Deploy later")
    bug(ApprovalManager, "_open")
    chat.clock.advance(600)
    assert "Deploy the site" in (await chat.receives(words(notices.BUG))).text
    await goes_on()


async def test_a_fault_in_a_background_report_does_not_end_the_agent(chat, agent, bug, goes_on):
    bug(BackgroundTracker, "started")
    chat.model.will(agent.leaves_running("make", final("Started.")))
    await chat.send("Build it")
    assert (chat.texts, len(agent.starts)) == (["Started."], 1)
    await goes_on()


async def test_progress_that_holds_a_secret_is_not_repeated_after_a_restart(chat):
    hide_secret("made-up-secret-1234")
    step = progress("Using made-up-secret-1234")
    chat.model.will(step, gate := Gate(), hang(), step, final("Done."))
    asked = chat.post("Go")
    await gate.reached()
    await chat.restart(crash=True)
    await chat.turn_of(asked)
    assert (chat.texts, findings(chat)) == (["Using [secret]", "Done."], [])
