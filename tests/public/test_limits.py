"""Past a limit, a visitor gets one notice, and the model is not asked."""

import shutil

import pytest

from lastword.channels import Attachment, Media
from lastword.runtime.store.pruning import prune
from lastword.runtime.utils import limits
from lastword.testing import Gate, final, schedule
from tests.public.helpers import Desk, audited, reload
from tests.team.helpers import costing

HOUR, DAY = 3600, 86_400


@pytest.fixture(autouse=True)
def start_of_day(chat):
    chat.clock.advance(DAY - chat.clock.now() % DAY + 60)


async def test_messages_an_hour_are_counted_for_each_person_across_a_crash(chat, bot):
    chat.configure(access={"messages_per_hour": 2})
    chat.model.respond = lambda request: final("Yes.")
    zoe, yan = chat.stranger("Zoe"), chat.stranger("Yan")
    for text in ("One", "Two", "Three", "/help"):
        await zoe.send(text)
    await chat.restart(crash=True)
    await zoe.send("Five")
    assert zoe.texts[:2] == ["Yes.", "Yes."]
    [notice] = zoe.texts[2:]
    assert "as many messages as I can take in an hour" in notice
    assert len(chat.model.requests) == 2
    assert (await audited(chat)).inputs == {"answered": 2, "notice": 1}

    await yan.send("One")
    for text in ("One", "Two", "Three"):
        await chat.user("Bob").send(text)
    chat.clock.advance(HOUR)
    await zoe.send("Six")
    assert len(chat.model.requests) == 7


@pytest.mark.parametrize("setting", ["messages_per_hour", "visitor_tokens_per_day"])
async def test_a_flood_past_a_limit_is_not_stored(chat, bot, setting):
    chat.configure(access={setting: 1})
    bot.add_channel(desk := Desk())
    chat.model.will(final("Yes."))
    await chat.start()
    for number in range(20):
        await desk.say("zoe", f"Message {number}")
        await chat.settle()
    assert len(chat.rows("select 1 from inbox")) == len(desk.texts["zoe"]) == 2

    await desk.say("zoe", "/stop")
    await reload(chat, access={setting: 1000})
    chat.model.will(final("Welcome back."))
    await desk.say("zoe", "And now?")
    await audited(chat)
    assert desk.texts["zoe"][2:] == ["Nothing is running.", "Welcome back."]


async def test_visitors_files_leave_room_on_the_disk(chat, bot, monkeypatch):
    monkeypatch.setattr(limits, "VISITOR_FREE_BYTES", shutil.disk_usage(chat.folder).total + 1)
    zoe = chat.stranger("Zoe")
    await zoe.send("Read this", file=("hers.txt", b"x"))
    await chat.receives("My disk is almost full")
    chat.model.will(final("Yes."), final("Read."))
    await zoe.send("Is text fine?")
    await chat.send("Read this", file=("mine.txt", b"x"))
    assert zoe.texts == ["Sorry, I cannot take files right now. Please send text instead.", "Yes."]
    assert not [*chat.folder.rglob("hers.txt")] and [*chat.folder.rglob("mine.txt")]


async def test_a_restart_does_not_count_a_waiting_message_again(chat, bot):
    chat.configure(access={"messages_per_hour": 1, "visitor_turns": 1})
    chat.model.will(gate := Gate(), final("Never sent."))
    chat.stranger("Zoe").post("First")
    await gate.reached()
    chat.stranger("Yan").post("Second")
    await chat.until(lambda: len(chat.rows("select 1 from visitors")) == 2)
    chat.model.respond = lambda request: final("Yes.")
    await chat.restart(crash=True)
    await chat.settle()
    assert chat.stranger("Yan").texts == ["Yes."]


async def test_stop_works_past_the_hourly_limit_but_not_without_end(chat, bot):
    chat.configure(access={"messages_per_hour": 1})
    chat.model.will(gate := Gate(), final("Never sent."))
    (zoe := chat.stranger("Zoe")).post("Work")
    await gate.reached()
    for _ in range(30):
        zoe.post("/stop")
    await chat.settle()
    assert "Stopped." in zoe.texts
    assert len(zoe.texts) == limits.VISITOR_RESERVE + 1


@pytest.mark.parametrize("setting", ["visitor_tokens_per_day", "tokens_per_day"])
async def test_tokens_a_day_for_each_person(chat, bot, setting):
    chat.configure(access={setting: 1000})
    chat.model.will(costing(1000))
    zoe = chat.stranger("Zoe")
    for text in ("One", "Two", "Three"):
        await zoe.send(text)
    await chat.restart()
    await zoe.send("Four")
    [_, notice] = zoe.texts
    assert "today's limit" in notice
    chat.model.will(final("For Yan."), final("Good morning."))
    await chat.stranger("Yan").send("One")
    chat.clock.advance(DAY)
    await zoe.send("Five")
    assert zoe.texts[2:] == ["Good morning."]
    await audited(chat)


async def test_tokens_a_day_for_all_stop_visitors_who_wait_and_the_owner_is_told_once(chat, bot):
    chat.configure(access={"open_tokens_per_day": 1000, "visitor_turns": 1})
    chat.model.will(gate := Gate(), costing(1000))
    zoe, yan, xia = map(chat.stranger, ("Zoe", "Yan", "Xia"))
    zoe.post("One")
    await gate.reached()
    yan.post("One")
    await chat.until(lambda: len(chat.rows("select 1 from visitors")) == 2)
    gate.open()
    await chat.settle()
    [report] = chat.texts
    assert "access.open_tokens_per_day" in report

    await chat.send(f"/people {zoe.address} block")  # which gives no tokens back
    await chat.restart()
    for person in (yan, xia, xia):
        await person.send("Two")
    for person in (yan, xia):
        [notice] = person.texts
        assert "any more messages today" in notice

    chat.model.will(final("For Bob."), final("For Xia."))
    await chat.user("Bob").send("One")
    await reload(chat, access={"open_tokens_per_day": 2000})
    await xia.send("Three")
    assert xia.texts[-1] == "For Xia."


async def test_past_the_tokens_a_reminder_is_quoted_and_a_repeating_job_says_nothing_new(chat, bot):
    chat.configure(access={"visitor_tokens_per_day": 1000})
    zoe = chat.stranger("Zoe")
    chat.model.will(schedule("Tea", in_s=HOUR), schedule("News", cron="30 * * * *"), costing(1000))
    await zoe.send("Remind me")
    await zoe.send("Thanks")
    chat.clock.advance(2 * HOUR)
    await zoe.receives("This was due now: Tea")
    await audited(chat)
    assert len(zoe.texts) == 3


async def test_a_large_file_is_refused_before_it_is_downloaded(chat, bot):
    chat.configure(access={"visitor_file_bytes": 1000})
    zoe = chat.stranger("Zoe")
    for _ in range(2):
        await zoe.send("Read this", file=("big.txt", b"x" * 1001))
    assert zoe.texts == ["I cannot take a file that is over 0.001 MB. Please send a smaller one."]
    assert not [*chat.folder.rglob("big.txt")]
    chat.model.will(final("Read."), final("Read."))
    await zoe.send("Read this", file=("small.txt", b"x" * 1000))
    await chat.send("Read this", file=("big.txt", b"x" * 1001))
    await audited(chat)


@pytest.mark.parametrize("declared", [None, 10])
async def test_a_file_that_is_larger_than_it_claims_is_not_kept(chat, bot, declared):
    chat.configure(access={"visitor_file_bytes": 1000})
    bot.add_channel(desk := Desk())
    desk.files["big"] = b"x" * 1001
    await chat.start()
    await desk.say("zoe", "Read", attachments=[Attachment(Media.FILE, "big", "big.txt", declared)])
    await audited(chat)
    [notice] = desk.texts["zoe"]
    assert "cannot take a file" in notice
    assert not [*chat.folder.rglob("big.txt")]


async def test_a_very_long_message_is_refused(chat, bot):
    bot.add_channel(desk := Desk())
    await chat.start()
    await desk.say("zoe", "x" * (limits.VISITOR_MESSAGE_CHARS + 1))
    await audited(chat)
    assert desk.texts["zoe"] == ["This message is too long for me. Please send a shorter one."]


async def test_input_past_a_limit_is_accounted_for_after_its_notice_was_pruned(chat, bot):
    chat.configure(access={"visitor_file_bytes": 1})
    zoe = chat.stranger("Zoe")
    await zoe.send("One", file=("big.txt", b"xx"))
    await chat.settle()
    prune(chat.home, chat.clock.now() + 1)
    await zoe.send("Two", file=("big.txt", b"xx"))
    assert (await audited(chat)).dropped == {"its sender was past a limit": 1}
