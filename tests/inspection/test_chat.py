"""What the page tells of input that is not a turn's own."""

from lastword.inspect.chat import chats
from lastword.runtime.store.reports.history import History
from lastword.testing import Gate, final


async def test_queued_input_is_shown_before_its_receipt(chat):
    chat.use_fake_agent()
    chat.model.will(gate := Gate(), final("One."), final("Two."))
    chat.post("First")
    await gate.reached()
    chat.post("/queue Second")
    await chat.receives("Queued.")
    gate.open()
    await chat.receives("Two.")
    await chat.flush()
    history = History(chat.home.database)
    bubbles = chats(history.turn_detail(1), history)["Chat"]
    assert [bubble.title for bubble in bubbles] == ["Ann", "Ann", "Notice", "Final"]
    assert (bubbles[1].body, bubbles[1].mode) == ("<p>Second</p>", "queued")


def test_a_reply_is_quoted_without_its_markdown(records, lastword):
    reply = records.send("Put back `a.txt`\\.", intent="notice")
    records.input("undo", kind="command", reply_id=reply, settled_at=records.ago(59))
    assert "The bot replied “Put back a.txt.”" in lastword("search", "undo")
