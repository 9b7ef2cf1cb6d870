"""Checks that input which arrives at any point in a turn reaches the model exactly once."""

from functools import partial

import pytest

from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.runtime.utils import limits
from lastword.testing import Gate, final, hang, progress, prose, refusal, shell
from tests.e2e.helpers import question

EVE = {"type": "hidden_user", "date": 1, "sender_user_name": "Eve"}


async def post_and_store(chat, text, **fields):
    """Post a message, and wait until the bot has stored it and passed it to its conversation."""
    chat.post(text, **fields)
    await chat.until(lambda: chat.rows("SELECT 1 FROM inbox WHERE text = ?", text))
    await chat.flush()


async def test_one_final_covers_a_message_that_came_mid_tool(chat):
    chat.model.will(shell("touch began; until [ -e go ]; do sleep 0.02; done"), final("Both."))
    chat.post("First")
    await chat.until((chat.workspace / "began").exists)
    await chat.steered(chat.post("Second"))
    (chat.workspace / "go").touch()
    [turn] = await chat.settle()
    assert (chat.texts, [item.text for item in turn.inputs]) == (["Both."], ["First", "Second"])
    assert chat.model.last.text.count("Second") == 1


async def test_a_message_before_the_turn_has_started_joins_it(chat, shim):
    shim(delay={"turn/start": 0.3})
    chat.model.respond = lambda r: final("Both.") if "Second" in r.text else progress("One")
    await chat.start()
    await post_and_store(chat, "First")
    await post_and_store(chat, "Second")
    [turn] = await chat.settle()
    assert (len(turn.inputs), chat.model.last.text.count("Second")) == (2, 1)


@pytest.mark.parametrize("waits_for", ["tool", "question", "approval"])
async def test_a_tool_result_or_answer_does_not_overtake_earlier_messages(chat, shim, waits_for):
    shim(delay={"turn/steer": 0.3})
    step, label = {
        "tool": (progress("Working"), None),
        "question": (question(), "SQLite"),
        "approval": (shell("true", ask="To go on"), "Deny"),
    }[waits_for]
    chat.model.will(step, final("All three."))
    sending = chat.telegram.hold()
    asked = chat.post("First")
    await sending.reached()
    for text in ("Second", "Third"):
        chat.post(text, file=("a.txt", b"a"))  # plain text would answer the question
        joined = partial(chat.rows, "SELECT 1 FROM inbox WHERE text = ? AND turn_id", text)
        await chat.until(joined)
    sending.open()
    if label:
        await chat.press(label)
    await chat.turn_of(asked)
    assert "Second" in chat.model.requests[1].text and "Third" in chat.model.requests[1].text


async def test_the_result_of_a_failed_final_does_not_overtake_a_message(chat, shim):
    shim(delay={"turn/steer": 0.3})
    chat.model.will(final("word " * 1000 + "The end."), final("Both."))
    chat.telegram.fail(refusal(), text="The end.")
    first_part = chat.telegram.hold()
    asked = chat.post("First")
    await first_part.reached()
    await post_and_store(chat, "Second")
    first_part.open()
    turn = await chat.turn_of(asked)
    assert (chat.texts[-1], len(turn.inputs)) == ("Both.", 2)
    assert "Second" in chat.model.requests[1].text


async def test_stop_takes_back_an_approval_that_waits_for_a_steer(chat, shim):
    shim(drop=["turn/steer"], log=str(log := chat.folder / "methods"))
    chat.model.will(shell(f"touch {chat.folder}/mark", ask="To leave a mark"))
    asked = chat.post("First")
    await chat.receives("Run this command?")
    chat.post("Second")
    await chat.until(lambda: "turn/steer" in log.read_text())
    await chat.press("Allow")
    await chat.send("/stop")
    assert (await chat.turn_of(asked)).outcome == "stopped"
    assert not (chat.folder / "mark").exists()


@pytest.mark.parametrize("moment", ["written", "sent", "released"])
async def test_a_message_during_the_final_opens_the_next_turn(chat, shim, moment):
    gate = chat.telegram.hold() if moment == "sent" else Gate()
    chat.model.will(*[gate] * (moment == "written"), final("One."), final("Two."))
    if moment == "released":
        shim(delay={"turn/interrupt": 0.4})
    chat.post("First")
    await (chat.receives("One.") if moment == "released" else gate.reached())
    await (
        chat.steered(chat.post("Second")) if moment == "written" else post_and_store(chat, "Second")
    )
    gate.open()
    turns = await chat.settle()
    assert chat.texts == ["One.", "Two."]
    assert [[item.text for item in turn.inputs] for turn in turns] == [["First"], ["Second"]]
    assert (chat.model.count, chat.model.last.text.count("Second")) == (2, 1)


@pytest.mark.parametrize("while_busy", ["steer", "queue"])
async def test_a_comment_and_its_forward_get_one_answer(chat, while_busy):
    chat.configure(agent={"while_busy": while_busy})
    gate = Gate()
    chat.model.will(gate, final("Summarise what?"), final("A summary."))
    chat.post("Summarise this", date=100)
    await gate.reached()  # so the first did not wait for the second
    await chat.steered(chat.post("The article", forward_origin=EVE, date=100))
    gate.open()
    [turn] = await chat.settle()
    assert (chat.texts, len(turn.inputs)) == (["A summary."], 2)
    assert chat.model.last.text.count("The article") == 1


async def test_a_steered_forward_is_not_given_again_after_a_restart(chat, each_agent):
    chat.model.will(gate := Gate(), progress("Reading"), hang(), final("A summary."))
    chat.post("Summarise this", date=100)
    await gate.reached()
    await chat.steered(chat.post("The article", forward_origin=EVE, date=100))
    gate.open()
    await chat.until(lambda: chat.model.count == 2)
    await chat.restart()
    await chat.settle()
    assert chat.model.last.text.count("The article") == 1


@pytest.mark.parametrize("delivery", ["message_tool_only", "automatic"])
@pytest.mark.parametrize("held", [False, True])
async def test_the_answer_waits_for_a_forward_that_is_still_downloading(chat, delivery, held):
    chat.configure(agent={"delivery": delivery})
    says, gate = prose if delivery == "automatic" else final, Gate()
    chat.model.will(gate, says("Summarise what?"), says("A summary."))
    chat.post("Summarise this", date=100)
    await gate.reached()
    download = chat.telegram.hold(method="getFile")
    forward = chat.post("The report", file=("a.txt", b"a"), forward_origin=EVE, date=100)
    await download.reached()
    if held:
        gate.open()
        await chat.until(lambda: "Summarise what?" in str(chat.rows("SELECT * FROM turn_events")))
    download.open()
    await chat.steered(forward)
    gate.open()
    [turn] = await chat.settle()
    assert (chat.texts, len(turn.inputs)) == (["A summary."], 2)
    assert [chat.model.last.text.count(text) for text in ("Summarise this", "The report")] == [1, 1]


@pytest.mark.slow
async def test_a_comment_and_a_forwarded_album_get_one_answer(chat):
    gate = Gate()
    chat.model.will(gate, final("Summarise what?"), final("A summary."))
    chat.post("Summarise this", date=100)
    await gate.reached()
    for name in ("One", "Two"):
        chat.post(name, file=("a.txt", b"a"), media_group_id="7", forward_origin=EVE, date=100)
    await chat.until(lambda: chat.rows("SELECT 1 FROM inbox WHERE text = 'Two'"))
    gate.open()
    [turn] = await chat.settle()
    assert (chat.texts, len(turn.inputs)) == (["A summary."], 3)


async def test_in_queue_mode_messages_wait_for_the_next_turn(chat):
    chat.configure(agent={"while_busy": "queue"})
    gate = Gate()
    chat.model.will(gate, progress("Looking"), final("One."), final("Two and three."))
    chat.post("First")
    await gate.reached()
    await post_and_store(chat, "Second")
    await post_and_store(chat, "Third")
    gate.open()
    assert [len(turn.inputs) for turn in await chat.settle()] == [1, 2]
    assert ["Second" in request.text for request in chat.model.requests] == [False, False, True]


async def test_conversations_run_side_by_side(chat):
    gate, bob = Gate(), chat.user("Bob")
    chat.model.will(gate, final("For Ann."), when="Slow")
    chat.model.will(final("For Bob."), when="Quick")
    chat.post("Slow")
    await gate.reached()
    await bob.send("Quick")
    gate.open()
    await chat.settle()
    assert (chat.texts, bob.texts) == (["For Ann."], ["For Bob."])


async def test_past_the_limit_on_waiting_input_one_notice_refuses_the_rest(chat):
    chat.configure(agent={"while_busy": "queue"})
    gate = Gate()
    chat.model.will(gate, final("One."), final("The rest."))
    chat.post("First")
    await gate.reached()
    for number in range(limits.WAITING_MESSAGES + 3):
        chat.post(f"More {number}.")
    await chat.receives(words(notices.TOO_MANY))
    gate.open()
    await chat.settle()
    assert chat.texts == [words(notices.TOO_MANY), "One.", "The rest."]
    assert "More 99." in chat.model.last.text and "More 100." not in chat.model.last.text
