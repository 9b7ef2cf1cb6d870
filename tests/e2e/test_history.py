"""Checks that a conversation keeps its whole history when its instructions or tools change."""

import shutil

import pytest

from lastword.runtime.agents.codex.server import AppServer
from lastword.testing import Step, final, hang, picture, prose, shell, together
from tests.e2e.helpers import REASONING


async def change(chat, words):
    await chat.stop()
    chat.prompts(chat=words)
    await chat.start()


@pytest.mark.slow
async def test_a_new_prompt_keeps_commands_reasoning_and_images_but_not_old_instructions(chat):
    (chat.workspace / "AGENTS.md").write_text("OLD RULES")
    chat.prompts(chat="OLD WORDS")
    chat.model.will(
        together(Step("think", (REASONING,)), shell("echo $((6 * 707))")), final("One.")
    )
    await chat.send("Look", photo=picture())
    before = chat.model.last
    assert "OLD RULES" in before.text
    (chat.workspace / "AGENTS.md").unlink()
    for words in ("NEW", "NEWER"):  # the second time, from a thread that was moved itself
        await change(chat, f"{words} WORDS")
        chat.model.will(final("Here."))
        assert (await chat.send("Well?")).model_requests == 1

    after = chat.model.last
    assert (after.results[0], after.images) == (before.results[0], before.images)
    assert "4242" in after.results[0] and len(after.images) == 1
    assert b"SEALED" in after.raw and b"One." in after.raw
    order = ["NEWER WORDS", ">Look", "4242"]
    assert sorted(order, key=after.text.index) == order
    assert (after.text.count(" WORDS"), after.text.count("OLD")) == (1, 0)


@pytest.mark.slow
async def test_compacting_an_outdated_thread_carries_its_summary_to_the_new_one(chat):
    chat.model.will(shell("echo $((6 * 707))"), final("One."), prose("THE SUMMARY"), final("Two."))
    await chat.send("Work it out")
    await change(chat, "NEW WORDS")
    await chat.send("/compact")
    await chat.receives("Compacted.")
    assert "4242" in chat.model.last.text
    await chat.send("Well?")
    text = chat.model.last.text
    assert (text.count("THE SUMMARY"), text.count("NEW WORDS"), text.count("4242")) == (1, 1, 0)


@pytest.mark.parametrize("cut_at", ["thread/inject_items", "turn/start", "the model"])
@pytest.mark.slow
async def test_a_crash_while_history_is_copied_loses_and_repeats_nothing(chat, shim, cut_at):
    chat.model.will(shell("echo $((6 * 707))"), hang())
    asked = chat.post("THE TASK")
    await chat.until(lambda: chat.model.count == 2)
    await chat.stop()
    chat.prompts(chat="NEW WORDS")
    shim(drop=[cut_at], log=str(log := chat.folder / "methods"))
    if cut_at == "the model":
        chat.model.will(hang())
    await chat.start()
    await chat.until(lambda: cut_at in log.read_text() or chat.model.count == 3)
    await chat.flush()
    shim()
    chat.model.will(final("Done."))
    await chat.restart(crash=True)
    await chat.turn_of(asked)
    text = chat.model.last.text
    assert (text.count("THE TASK"), text.count("NEW WORDS"), text.count("\n4242")) == (1, 1, 1)


@pytest.mark.slow
async def test_a_thread_locked_by_another_codex_is_waited_for_and_not_replaced(chat):
    chat.model.will(shell("echo $((6 * 707))"), final("One."), final("Two."))
    await chat.send("Work it out")
    await chat.restart()
    async with AppServer.start(chat.app.engine.agents["codex"].agent._sandbox) as other:
        await other.rpc.call("thread/resume", {"threadId": chat.model.last.thread})
        asked = chat.post("Well?")
        await chat.until(lambda: chat.clock.elapse(0.1) or chat.model.count == 3)
        await chat.turn_of(asked)
    assert "4242" in chat.model.last.text
    assert chat.texts[1].startswith("Another Codex has this conversation open")
    assert chat.texts[2:] == ["Two."]


@pytest.mark.slow
async def test_an_event_that_reuses_an_id_and_a_text_after_a_restore_is_seen(chat, tmp_path):
    chat.model.will(final("Hello."), final("Red."), final("Red again."))
    await chat.send("Hello")
    await chat.stop()
    shutil.copy(chat.home.database, copy := tmp_path / "copy.db")
    await chat.event("The build failed.")
    await chat.stop()
    shutil.copy(copy, chat.home.database)
    await chat.event("The build failed.")
    assert chat.model.last.text.count("The build failed.") == 2


async def crash_before_codex_stores_the_id(chat):
    """Leave Codex's files as a kill does between the last user message and its client id."""
    await chat.crash()
    [file] = chat.codex_home.glob("sessions/*/*/*/*.jsonl")
    before_the_id = file.read_text().rpartition('"client_id"')[0]
    file.write_text(before_the_id.rpartition("\n")[0] + "\n")
    for index in chat.codex_home.glob("thread_history*"):  # Codex builds it from that file.
        index.unlink()


@pytest.mark.parametrize("moves", [False, True])
@pytest.mark.slow
async def test_input_that_codex_stored_without_its_id_is_not_added_again(chat, moves):
    chat.model.will(final("One."), hang(), hang(), final("Two."), final("Three."))
    await chat.send("First")
    asked = chat.post("THE TASK")
    await chat.until(lambda: chat.model.count == 2)
    await chat.flush()
    await crash_before_codex_stores_the_id(chat)
    if moves:
        chat.prompts(chat="NEW WORDS")
    await chat.start()
    await chat.until(lambda: chat.model.count == 3)
    await chat.flush()
    await chat.restart(crash=True)
    await chat.turn_of(asked)
    assert chat.model.last.text.count("THE TASK") == 1
    await chat.send("THE TASK")
    assert chat.model.last.text.count("THE TASK") == 2
    assert chat.texts == ["One.", "Two.", "Three."]
