"""Tests delivery with multi-part messages, a clock that is set back, and oversized input."""

import pytest

from lastword.channels import REPEAT_MARK
from lastword.runtime.events import event
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.types.messages import Address
from lastword.runtime.utils import limits
from lastword.testing import Gate, final, flood_wait, lost_response, progress, refusal

ONE, TWO = (f"Part {number}{' and so on' * 250}" for number in (1, 2))


def parts(chat):
    return [text[:6] + " ↻" * text.endswith(REPEAT_MARK) for text in chat.texts]


@pytest.mark.parametrize(
    ("faults", "shown"),
    [
        ([None, lost_response()], ["Part 1", "Part 2", "Part 1 ↻", "Part 2 ↻"]),
        ([lost_response()], ["Part 1", "Part 2", "Part 1 ↻", "Part 2 ↻"]),
        ([None, refusal("Bad Request: chat not found")], ["Part 1", "Part 1 ↻", "Part 2"]),
    ],
)
async def test_no_part_that_may_have_shown_goes_out_again_unmarked(chat, faults, shown):
    chat.fail(*faults)
    chat.model.will(progress(f"{ONE}\n\n{TWO}"), final(f"{ONE}\n\n{TWO}"))
    await chat.send("Go")
    assert parts(chat) == shown
    assert audit(chat.home.database, chat.clock.now()).findings == []


async def test_a_part_of_earlier_progress_is_marked_in_a_longer_answer_after_a_crash(chat):
    chat.model.will(progress(ONE), gate := Gate(), final("Unsaid."), final(f"{ONE}\n\n{TWO}"))
    asked = chat.post("Go")
    await gate.reached()
    await chat.restart(crash=True)
    await chat.turn_of(asked)
    assert parts(chat) == ["Part 1", "Part 1 ↻", "Part 2"]


@pytest.mark.parametrize("restarts", [True, False])
async def test_setting_the_clock_back_brings_no_flood_wait_back(chat, restarts):
    chat.fail(flood_wait(1))
    chat.model.will(final("One."), final("Two."))
    await chat.send("First")
    chat.clock.advance(60)
    chat.clock.advance(-7200)
    if restarts:
        await chat.restart()
    await chat.send("Second")
    assert chat.texts == ["One.", "Two."]
    assert max(chat.clock.slept) < 2


async def test_the_limit_on_input_counts_the_envelopes_of_events_too(chat):
    meta = {f"field_{n}": '"' * event.MAX_META_CHARS for n in range(event.MAX_META_FIELDS)}
    here = Address.parse(chat.owner.address)
    chat.configure(agent={"while_busy": "queue"})
    chat.configure_codex(model_context_window=10**8)
    gate = Gate()
    chat.model.will(gate, final("First."))
    chat.model.respond = lambda request: final(f"Answer {chat.model.count}.")
    chat.post("Hold on")
    await gate.reached()
    await chat.app.accept([event.pushed("ci", here, "Built.", meta) for _ in range(12)])
    chat.post("Is it green?")
    await chat.until(lambda: not chat.telegram.updates.pending)
    gate.open()
    turns = await chat.settle()
    assert {turn.outcome for turn in turns} == {"answered"}
    assert sum(len(turn.inputs) for turn in turns) == 14
    assert max(len(request.news) for request in chat.model.requests) < 2 * limits.INPUT_BATCH_CHARS
