"""Text that /queue makes wait for a turn of its own."""

import pytest

from lastword.testing import Gate, final, hang, together
from tests.waiting.helpers import findings


async def busy(chat, *then, by=None):
    """Start a turn that answers when the returned gate opens."""
    chat.model.will(together(gate := Gate(), final("First done.")), *then)
    (by or chat.owner).post("@lastword_bot First" if by else "First")
    await gate.reached()
    return gate


async def queue(chat, text, by=None):
    """Queue the text, and return its receipt."""
    person = by or chat.owner
    shown = len(person.messages)
    person.post(f"/queue {text}")
    return await chat.until(lambda: next(iter(person.messages[shown:]), None), "a receipt")


def asked(start):
    return [item.text.partition(">")[2].partition("<")[0] for item in start.inputs if item.key]


@pytest.mark.parametrize("killed", [False, True])
async def test_queued_texts_get_a_turn_each_in_order(chat, agent, killed):
    answers = [final("First done.")] * killed + [final("Second done."), final("Third done.")]
    gate = await busy(chat, *answers)
    assert (await queue(chat, "Second")).text.startswith("Queued. It starts when")
    assert (await queue(chat, "Third")).text == "Queued, as number 2 in line."
    await (chat.restart(crash=True) if killed else chat.flush())
    gate.open()
    assert len(await chat.settle()) == 3
    assert [*map(asked, agent.starts[-3:])] == [["First"], ["Second"], ["Third"]]
    assert chat.texts[-3:] == ["First done.", "Second done.", "Third done."]
    assert not findings(chat)


async def test_a_message_steers_past_queued_text(chat, agent):
    chat.model.will(together(gate := Gate()), final("Both done."), final("Second done."))
    chat.post("First")
    await gate.reached()
    await queue(chat, "Second")
    await chat.steered(steer := chat.post("In blue"))
    gate.open()
    turns = await chat.settle()
    assert (await chat.turn_of(steer)).id == turns[0].id
    assert asked(agent.starts[-1]) == ["Second"]


async def test_with_nothing_running_it_starts_at_once_and_needs_no_receipt(chat):
    chat.model.will(final("Done."))
    await chat.send("/queue Tidy up")
    assert chat.texts == ["Done."]


async def test_queued_text_stays_in_the_project_in_which_it_was_sent(chat, agent):
    gate = await busy(chat, final("Second done."), final("Third done."))
    await queue(chat, "Second")
    await chat.send("/project site")
    await queue(chat, "Third")
    gate.open()
    await chat.settle()
    folders = [start.setup.workspace for start in agent.starts]
    assert folders == [chat.workspace, chat.workspace, chat.folder / "site"]


async def test_withdrawn_text_gets_a_last_word_and_never_runs(chat, agent):
    gate = await busy(chat)
    receipt = await queue(chat, "Delete *everything*")
    data = receipt.buttons["Withdraw"]
    await chat.press("Withdraw", receipt)
    await chat.receives("Withdrawn: Delete *everything*")
    await chat.until(lambda: [*receipt.buttons] == ["No longer queued"])
    chat.owner.tap("Withdraw", receipt, data=data)
    await chat.receives("That is no longer queued")
    gate.open()
    assert len(await chat.settle()) == 1
    assert not findings(chat)


async def test_the_list_withdraws_too_but_a_guest_only_their_own(chat, agent):
    ann, gus = chat.user("Ann", group=True), chat.user("Gus", group=True)
    gate = await busy(chat, final("Second done."), by=ann)
    await queue(chat, "Ann's", by=ann)
    await queue(chat, "Gus's", by=gus)
    await gus.send("/queue")
    listing = gus.messages[-1]
    assert "Ann's" in listing.text.partition("Gus's")[0]
    await gus.press("Withdraw 1", listing)
    await gus.receives("A guest can withdraw only their own")
    await gus.press("Withdraw 2", listing)
    await gus.receives("Withdrawn: Gus's")
    gate.open()
    await chat.settle()
    assert asked(agent.starts[-1]) == ["Ann's"]


async def test_stop_drops_queued_text_and_says_so(chat):
    chat.model.will(hang())
    chat.post("First")
    await chat.until(lambda: chat.model.requests)
    await queue(chat, "Second")
    await chat.send("/stop")
    assert len(await chat.settle()) == 1
    assert any("dropped 1 message" in text for text in chat.texts)
    assert not findings(chat)


@pytest.mark.parametrize("withdrawn", [False, True])
async def test_a_long_paste_is_queued_whole(chat, agent, withdrawn):
    gate = await busy(chat, *[final("Second done.")] * (not withdrawn))
    chat.post("/queue " + "x" * 4000)
    chat.post("and the rest")
    await chat.receives("Queued")
    if withdrawn:
        await chat.press("Withdraw")
        await chat.receives("Withdrawn")
    gate.open()
    await chat.settle()
    assert [*map(asked, agent.starts)][1:] == [["x" * 4000, "and the rest"]] * (not withdrawn)
    assert not findings(chat)


async def test_an_edit_replaces_queued_text(chat, agent):
    gate = await busy(chat, final("Second done."))
    message = chat.post("/queue Paint it red")
    await chat.receives("Queued")
    chat.owner.edit(message, "/queue Paint it blue")
    await chat.receives("withdrew its earlier text")
    gate.open()
    assert len(await chat.settle()) == 2
    assert asked(agent.starts[-1]) == ["Paint it blue"]


async def test_a_receipt_loses_its_button_when_its_text_starts(chat):
    first = await busy(chat, together(second := Gate(), final("Second done.")), final("Done."))
    receipts = [await queue(chat, text) for text in ("Second", "Third")]
    first.open()
    await chat.until(lambda: [[*it.buttons] for it in receipts] == [["✓ Started"], ["Withdraw"]])
    second.open()
    await chat.settle()
