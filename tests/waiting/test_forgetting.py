"""Work that waits meets /forget."""

from lastword.runtime.erasure.service import ErasureService
from lastword.testing import Gate, final
from tests.waiting.helpers import findings


async def test_a_kill_during_forget_leaves_no_report_of_a_background_command(
    chat, agent, monkeypatch
):
    chat.model.will(agent.leaves_running("make surprise", final("Started.")))
    await chat.send("Build it")
    gate = Gate()
    with monkeypatch.context() as patched:
        patched.setattr(ErasureService, "request", lambda *_: gate.pass_through())
        chat.post("/forget yes")
        await gate.reached()
        await chat.crash()
    await chat.settle()
    assert chat.texts[-1].startswith("I have deleted") and chat.model.count == 1
    assert not chat.rows("SELECT * FROM inbox WHERE text LIKE '%surprise%'")
    assert findings(chat) == []


async def test_a_chat_is_told_again_of_an_event_limit_after_forget(chat):
    chat.configure(events={"turns_per_hour": 1})
    chat.clock.pause()
    chat.model.will(final("Seen."))
    await chat.event("First")
    await chat.post_event("Second")
    await chat.until(lambda: "hourly limit" in chat.texts[-1])
    chat.post("/forget yes")
    await chat.until(lambda: chat.texts[-1].startswith("I have deleted"))
    await chat.post_event("Third")
    await chat.until(lambda: len(chat.texts) == 4)
    assert "hourly limit" in chat.texts[-1]
