"""`access.open` lets anyone write in private, and an owner can still decide about each of them."""

import pytest

from lastword import LastwordError
from lastword.testing import Gate, final, message, schedule, skip
from tests.public.helpers import Desk, audited, reload
from tests.team.helpers import invite


async def test_a_stranger_is_answered_in_private_and_ignored_in_a_group(chat, bot):
    chat.model.will(final("Hello, Zoe."))
    await chat.stranger("Zoe").send("Hello")
    assert await chat.stranger("Zoe", group=True).send("@lastword_bot Hello again") is None
    assert chat.stranger("Zoe").texts == ["Hello, Zoe."]
    assert [row.text for row in chat.rows("select text from inbox")] == ["Hello"]


async def test_an_open_bot_refuses_to_start_with_a_shell(chat, bot):
    chat.configure(agent={"profile": "coding"})
    with pytest.raises(LastwordError, match=r'a shell .* Set agent.profile = "assistant"'):
        await chat.start()


@pytest.mark.parametrize("profile", ["coding", "assistant"])
async def test_a_reload_cannot_open_a_bot_that_runs_with_a_shell(chat, bot, profile):
    chat.configure(agent={"profile": "coding"}, access={"open": False})
    said = await reload(chat, agent={"profile": profile}, access={"open": True})
    assert said.startswith("Nothing was changed. access.open would give")
    assert await chat.stranger().send("Hello") is None


async def test_an_open_bot_with_no_owner_says_so(chat, bot, caplog):
    chat.configure(telegram={"allow_users": []})
    await chat.start()
    assert "The bot is open and has no owner" in caplog.text


async def test_closing_the_bot_ends_the_turns_of_visitors_and_starts_none_that_waited(chat, bot):
    chat.configure(access={"visitor_turns": 1})
    chat.model.will(gate := Gate(), skip())
    chat.stranger("Zoe").post("First")
    await gate.reached()
    chat.stranger("Yan").post("Second")
    assert await reload(chat, access={"open": False}) == "Reloaded: access.open."
    assert (await audited(chat)).inputs["dropped"] == 2
    assert len(chat.turns) == 1


async def test_a_visitors_thread_jobs_and_sends_are_their_own(chat, bot):
    zoe, yan = chat.stranger("Zoe"), chat.stranger("Yan")
    chat.model.will(schedule("Call about the piano", in_s=9000), final("I will."))
    await zoe.send("My order is 4711")
    chat.model.will(
        schedule(action="list"),
        schedule(action="cancel", id=1),
        message("Psst", target=zoe.address),
        message("Psst", target=chat.owner.address),
        final("I found nothing."),
    )
    await yan.send("What did the others say?")
    assert "4711" not in chat.model.last.text
    assert "piano" not in str(chat.model.last.body)
    assert (zoe.texts, chat.texts) == (["I will."], [])
    assert chat.rows("select outcome from jobs")[0].outcome is None


async def test_more_topics_give_a_visitor_no_more_jobs(chat, bot, monkeypatch):
    monkeypatch.setattr("lastword.runtime.utils.limits.JOBS", 1)
    bot.add_channel(desk := Desk())
    await chat.start()
    for topic in "ab":
        chat.model.will(schedule(f"Job {topic}", in_s=9000), final("Done."))
        await desk.say("zoe", "Remind me", topic=topic)
        await chat.settle()
    assert [row.prompt for row in chat.rows("select prompt from jobs")] == ["Job a"]


async def test_a_visitor_can_use_an_invitation(chat, bot):
    await chat.stranger("Zoe").send(f"/start {await invite(chat)}")
    await chat.send("/people")
    assert "Zoe (telegram:6001): member" in chat.texts[-1]


async def test_a_channel_with_no_allowlist_makes_visitors_and_not_members(chat, bot):
    bot.add_channel(desk := Desk())
    chat.configure(access={"owners": ["desk:boss"]})
    await chat.start()
    assert not await desk.receive("hall", "Hello", person="zoe")
    await desk.say("zoe", "/help")
    await desk.say("boss", "/people zoe")
    await chat.settle()
    assert "visitor" in desk.texts["boss"][0]


async def test_closing_the_bot_makes_no_members_on_a_channel_with_no_allowlist(chat, bot, caplog):
    bot.add_channel(desk := Desk())
    chat.configure(access={"owners": ["desk:boss", chat.owner.address]})
    await chat.start()
    chat.model.will(schedule("Tea", in_s=9000), final("I will."))
    await desk.say("zoe", "Remind me")
    await desk.say("boss", "/people desk:yan block")
    await desk.say("boss", "/people desk:gus guest")
    await chat.settle()

    async def admitted():
        return [name for name in ("zoe", "yan", "new", "gus") if await desk.say(name, "/help")]

    await reload(chat, access={"open": False})
    assert await admitted() == ["gus"]
    await chat.until(lambda: chat.rows("select 1 from jobs where outcome = 'dropped'"))
    await chat.stop()
    chat.configure(agent={"profile": "coding"})
    await chat.start()
    assert await admitted() == ["gus"]
    assert "The channel desk has been open to anyone" in caplog.text


async def test_no_visitor_can_write_in_a_chat_of_someone_else(chat, bot):
    bot.add_channel(desk := Desk())
    await chat.start()
    for room in ("one", "two"):
        assert await desk.receive(room, "/help", person="zoe")
    await chat.settle()
    await chat.restart()
    for room in ("one", "two"):
        assert not await desk.receive(room, "What did Zoe say?", person="yan")


async def test_blocking_ends_a_turn_and_jobs_and_outlasts_a_restart(chat, bot):
    zoe = chat.stranger("Zoe")
    chat.model.will(schedule("Tea", in_s=9000), gate := Gate(), final("Too late."))
    zoe.post("Remind me")
    await gate.reached()
    await chat.send("/people")
    for label in ("Visitors", "Zoe (telegram:6001)", "Block"):
        await chat.press(label)
    await chat.receives("is blocked")
    await chat.restart()
    assert await zoe.send("Hello?") is None
    await chat.until(lambda: chat.rows("select 1 from jobs where outcome = 'dropped'"))
    assert zoe.texts == []

    await chat.send("/people blocked")
    assert "Zoe (telegram:6001): blocked" in chat.texts[-1]
    await chat.send("/people telegram:6001 unblock")
    chat.model.will(final("Welcome back."))
    await zoe.send("Hello?")
    assert zoe.texts == ["Welcome back."]
    await audited(chat)


async def test_only_a_real_edit_of_a_visitors_recent_message_is_taken(chat, bot):
    zoe = chat.stranger("Zoe")
    chat.configure(access={"messages_per_hour": 100})
    posted = [zoe.post("/new") for _ in range(60)]
    await chat.settle()
    for old in (posted[0], posted[-1]):  # Telegram reports a reaction as an edit.
        zoe.edit(old, "/new")
    zoe.edit(posted[-2], "/help")
    await chat.settle()
    assert [row.text for row in chat.rows("select text from inbox")][60:] == ["help"]
    assert len(chat.rows("select 1 from memos where key like 'telegram:seen:%'")) == 1
