"""Tests the limits at their real values: exceeding one is refused clearly and harms nothing."""

import os

import pytest

from lastword.runtime import notices
from lastword.runtime.notices import words
from lastword.runtime.utils import limits
from lastword.testing import Gate, final, progress, together


@pytest.mark.slow
async def test_a_flood_of_messages_gets_one_refusal_and_the_rest_are_answered(chat):
    work, bob = Gate(), chat.user("Bob")
    chat.configure(agent={"while_busy": "queue"})
    chat.model.will(work, final("First."), final("For Bob."), final("The rest."), final("Again."))
    chat.post("Begin")
    await work.reached()
    flood = [chat.post(f"Line {n}.") for n in range(limits.WAITING_MESSAGES + 50)]
    refusal = await chat.receives(words(notices.TOO_MANY))
    assert refusal.reply_to == flood[limits.WAITING_MESSAGES].id
    await chat.send("/status")
    assert "Waiting for their turn: 100" in chat.texts[-1]
    await bob.send("Hello")
    work.open()
    await chat.settle()
    assert chat.model.last.news.count("<channel ") == limits.WAITING_MESSAGES
    await chat.send("And now?")
    assert (chat.texts[2:], bob.texts) == (["First.", "The rest.", "Again."], ["For Bob."])


@pytest.mark.slow
async def test_a_send_over_a_limit_is_refused_with_advice(chat):
    (chat.workspace / "a.txt").write_text("a")
    (chat.workspace / "huge.bin").touch()
    os.truncate(chat.workspace / "huge.bin", limits.FILE_BYTES + 1)
    chat.model.will(
        final("x" * (limits.SEND_CHARS + 1)),
        final("Many", files=["a.txt"] * (limits.SEND_FILES + 1)),
        final("Huge", files=["huge.bin"]),
        final("word " * (limits.SEND_CHARS // 5)),
    )
    turn = await chat.send("Go")
    too_long, too_many, too_big = chat.model.last.results
    assert "over 200,000 characters. Write it to a file" in too_long
    assert "at most 10 files" in too_many and "over 50 MB" in too_big
    _, whole = chat.messages
    assert (len(whole.file.data), turn.outcome) == (limits.SEND_CHARS, "answered")


@pytest.mark.slow
async def test_a_looping_model_is_cut_off_and_the_chat_is_told(chat):
    lines = (progress(f"Step {n}") for n in range(1000))
    chat.model.respond = lambda _: together(*(next(lines) for _ in range(20)))
    turn = await chat.send("Go")
    assert chat.texts[limits.SENDS_PER_TURN :] == [words(notices.LOOPING)]
    assert "too many messages" in chat.model.last.news
    assert (turn.outcome, turn.model_requests) == ("failed", limits.CALLS_PER_TURN // 20 + 1)
    chat.model.will(final("Back."))
    assert (await chat.send("Again")).outcome == "answered"
