"""However many visitors write, the owner is not held up, and memory does not fill."""

import gc
import random
import re
import sqlite3
from contextlib import closing

import aiohttp
import pytest

from lastword.channels import Attachment, Kind, Media, Rate, Retry
from lastword.inspect.server import serving
from lastword.runtime.agents.codex import session as codex_session
from lastword.runtime.conversation.conversation import Conversation
from lastword.runtime.router import UNLOAD_EVERY_S
from lastword.runtime.store.reports.audit import audit
from lastword.runtime.turn.runner import VISITOR_FINAL_WAIT_S
from lastword.runtime.utils import limits
from lastword.testing import Gate, final, schedule, tool
from tests.polling import eventually
from tests.public.helpers import Desk, audited, reload


@pytest.fixture
def desk(chat, bot):
    bot.add_channel(desk := Desk())
    chat.configure(access={"owners": ["telegram:1001", "desk:boss"]})
    chat.model.respond = lambda request: final("Yes.")
    return desk


def people(count):
    return [f"person{number}" for number in range(count)]


def alive(kind):
    gc.collect()
    return [thing for thing in gc.get_objects() if type(thing) is kind]


async def hold_turns(chat, desk, *names):
    """Give each of these visitors a turn that waits at the returned gate."""
    await chat.start()
    gate = Gate()
    for name in names:
        chat.model.will(gate, final("Held."), when=f"Hold {name}")
        await desk.say(name, f"Hold {name}")
    await chat.until(lambda: len(chat.model.requests) == len(names))
    return gate


async def test_turns_at_once_are_bounded_and_the_owner_does_not_wait(chat, desk):
    chat.configure(access={"visitor_turns": 2})
    gate = await hold_turns(chat, desk, "zoe", "yan")
    await desk.crowd(people(40))
    await chat.send("Are you there?")
    assert chat.texts == ["Yes."]
    assert len(chat.model.requests) == 3
    gate.open()
    assert (await audited(chat)).inputs == {"answered": 43}
    assert [turn.conversation for turn in chat.turns[3:]] == [f"desk:{p}" for p in people(40)]


async def test_a_visitor_with_many_topics_takes_turns_with_the_others(chat, desk):
    chat.configure(access={"visitor_turns": 1})
    gate = await hold_turns(chat, desk, "xia")
    for topic in "abc":
        await desk.say("zoe", "Hello", topic=topic)
    await desk.say("yan", "Hello")
    gate.open()
    await chat.settle()
    assert desk.order == ["xia", "zoe", "yan", "zoe", "zoe"]


async def test_a_long_wait_in_line_is_a_finding_only_once_the_line_stands_still(chat, desk):
    chat.configure(access={"visitor_turns": 1})
    await hold_turns(chat, desk, "zoe")
    await desk.say("yan", "Hello")
    await chat.flush()
    later = chat.clock.now() + 1800
    assert audit(chat.home.database, later).findings == []
    await chat.stop()
    with closing(sqlite3.connect(chat.home.database)) as db, db:
        db.execute("update turns set ended_at = started_at")
    findings = map(str, audit(chat.home.database, later).findings)
    assert any(finding.startswith("input 2 has waited") for finding in findings)


async def test_one_visitor_holds_one_slot_at_most(chat, desk):
    gate = await hold_turns(chat, desk, "zoe")
    await desk.say("zoe", "Hello", topic="a")
    await desk.say("yan", "Hello")
    await chat.until(lambda: desk.texts["yan"])
    assert len(chat.model.requests) == 2
    gate.open()
    await chat.settle()


async def test_the_line_moves_on_after_a_stop_a_reload_and_a_crash(chat, desk):
    chat.configure(access={"visitor_turns": 1})
    await hold_turns(chat, desk, "zoe")
    await desk.crowd(["yan", "xia"])
    await desk.say("yan", "/stop")
    await reload(chat, access={"visitor_turns": 2})
    await chat.until(lambda: desk.texts["xia"])
    await reload(chat, access={"visitor_turns": 1})
    await desk.crowd(people(3))
    await desk.say("person0", "/new")
    await desk.say("person0", "Again")
    await chat.restart(crash=True)
    await audited(chat)
    answers = {name: desk.texts[name].count("Yes.") for name in ("zoe", "yan", *people(3))}
    assert answers == {"zoe": 1, "yan": 0, "person0": 2, "person1": 1, "person2": 1}


async def test_a_turn_that_waits_for_an_approval_lets_the_next_visitor_in(chat, bot, desk):
    @bot.tool(approval=True, role="guest")
    def refund() -> str:
        """Pay money back."""
        return "Paid."

    chat.configure(access={"visitor_turns": 1})
    chat.model.will(tool("refund"), final("Refunded."), when="my money")
    await chat.start()
    await desk.say("zoe", "I want my money")
    await desk.say("yan", "Hello")
    await chat.until(lambda: desk.texts["yan"])
    await chat.press("Allow")
    await chat.settle()
    assert desk.texts["zoe"][-1] == "Refunded."


async def test_a_full_backlog_turns_visitors_away_and_keeps_room_for_newcomers(
    chat, desk, monkeypatch
):
    monkeypatch.setattr(limits, "VISITOR_BACKLOG", 10)
    chat.configure(access={"visitor_turns": 1})
    gate = await hold_turns(chat, desk, "xia")
    for number in range(20):
        await desk.say("zoe", f"Message {number}")
    await chat.until(lambda: desk.texts["zoe"] and chat.app.engine.outbox.idle)
    for name in people(7):
        await desk.say(name, "Hello")
    await chat.send("Are you there?")
    gate.open()
    await audited(chat)
    refused = [name for name, texts in desk.texts.items() for text in texts if "Sorry" in text]
    assert refused == ["zoe", "person5", "person6"]
    assert "turning visitors away" in chat.texts[0]
    assert chat.texts[1:] == ["Yes."]


async def test_downloads_at_once_are_bounded_and_the_owners_does_not_wait(chat, desk):
    desk.gate = Gate()
    await chat.start()
    for name in ("zoe", "zoe", *people(10), "boss"):
        await desk.say(name, "Read", attachments=[Attachment(Media.FILE, name, "note.txt")])
    await chat.until(lambda: desk.texts["boss"])
    assert desk.fetching == ["zoe", *people(limits.VISITOR_DOWNLOADS - 1), "boss"]
    desk.gate.open()
    assert (await audited(chat)).inputs == {"answered": 13}


async def test_sends_to_visitors_leave_the_channel_free_for_the_owner(chat, desk):
    desk.sends_may_end.clear()
    await chat.start()
    await desk.crowd(people(50), "new", Kind.COMMAND)
    await desk.say("boss", "Are you there?")
    await chat.until(lambda: desk.texts["boss"])
    assert len(desk.order) == limits.VISITOR_SENDS + 1
    desk.sends_may_end.set()
    await audited(chat)


async def test_sends_to_visitors_leave_part_of_a_shared_rate_for_the_owner(chat, desk):
    desk.rates = lambda address: [Rate("desk", 10, 600)]
    await chat.start()
    chat.clock.pause()
    await desk.crowd(people(50), "new", Kind.COMMAND)
    await desk.say("boss", "Are you there?")
    await chat.until(lambda: desk.texts["boss"])
    assert len(desk.order) == 9
    chat.clock.resume()
    await audited(chat)


async def test_after_a_flood_wait_of_the_whole_channel_the_owner_goes_first(chat, desk):
    desk.flood_key = lambda address: "desk"
    desk.results.append(Retry("too many calls", flood_wait_s=600))
    await chat.start()
    chat.clock.pause()
    await desk.say("zoe", "/new")
    await chat.until(lambda: chat.rows("select 1 from memos where key like 'flood length:%'"))
    await desk.crowd(people(20), "new", Kind.COMMAND)
    await desk.say("boss", "/new")
    await chat.until(lambda: len(chat.rows("select 1 from deliveries")) == 22)
    chat.clock.resume()
    await audited(chat)
    assert desk.order[1] == "boss"


async def test_a_visitor_who_cannot_be_reached_does_not_keep_a_slot(chat, desk):
    chat.configure(access={"visitor_turns": 1})
    away = Gate()

    async def until_present(address):
        if address.chat == "zoe":
            await away.pass_through()

    desk.until_present = until_present
    await chat.start()
    await desk.crowd(["zoe", "yan"])
    await away.reached()
    chat.clock.elapse(VISITOR_FINAL_WAIT_S)
    await chat.until(lambda: desk.texts["yan"])
    away.open()
    assert (await audited(chat)).inputs == {"answered": 2}
    assert desk.texts["zoe"] == ["Yes."] and len(chat.model.requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
async def test_no_mix_of_input_blocks_and_crashes_loses_a_message_or_a_slot(chat, desk, seed):
    choose, names = random.Random(seed), people(5)
    chat.configure(access={"visitor_turns": 2, "messages_per_hour": 15})
    await chat.start()
    for step in range(100):
        name, topic = choose.choice(names), choose.choice([None, None, "a"])
        match choose.choices(["say", "file", "command", "owner", "crash"], [10, 3, 4, 2, 1]):
            case ["say"]:
                await desk.say(name, f"Message {step}", topic=topic)
            case ["file"]:
                file = Attachment(Media.FILE, name, "note.txt")
                await desk.say(name, "Read", topic=topic, attachments=[file])
            case ["command"]:
                await desk.say(name, choose.choice(["/stop", "/new", "/help"]), topic=topic)
            case ["owner"]:
                action = choose.choice(["block", "unblock", "unblock", "guest"])
                await desk.say("boss", f"/people desk:{name} {action}")
            case ["crash"]:
                await chat.restart(crash=True)
    await audited(chat)
    asked = len(chat.model.requests)
    chat.model.will(gate := Gate(), final("Held."), gate, final("Held."))
    await desk.crowd(["zoe", "yan"])
    await chat.until(lambda: len(chat.model.requests) == asked + 2, "both slots to be in use")
    gate.open()
    await audited(chat)


async def unload(chat):
    """Let time pass until no conversation is in memory."""
    await chat.settle()

    def is_unloaded():
        chat.clock.elapse(UNLOAD_EVERY_S)
        return all(found.address.channel != "desk" for found in alive(Conversation))

    await eventually(is_unloaded)


@pytest.mark.slow
async def test_an_idle_conversation_leaves_memory_and_comes_back_with_its_thread(chat, desk):
    chat.model.will(schedule("Tea", in_s=90_000), schedule("Cake", in_s=99_000), final("Noted."))
    await chat.start()
    await desk.say("zoe", "My order is 4711")
    await unload(chat)
    await desk.say("zoe", "Which order?")
    await unload(chat)
    assert "4711" in chat.model.last.text
    await chat.restart()
    await desk.say("zoe", "/jobs cancel 2")
    await unload(chat)
    chat.clock.advance(90_000)
    await chat.until(lambda: len(chat.model.requests) == 5)
    assert "4711" in chat.model.last.text and "Tea" in chat.model.last.news
    await unload(chat)
    await chat.flush()
    assert not chat.rows("select 1 from visitors")


@pytest.mark.slow
async def test_idle_threads_leave_codex_and_come_back_with_their_history(chat, monkeypatch):
    monkeypatch.setattr(codex_session, "MAX_WARM", 1)
    chat.configure(agent={"profile": "assistant"}, access={"open": True})
    chat.model.respond = lambda request: final("Yes.")
    before = len(alive(codex_session.CodexSession))
    for name in ("Zoe", "Yan", "Xia", "Wim"):
        await chat.stranger(name).send(f"I am {name}")
    await chat.settle()
    assert len((await chat.codex_supervisor.connected()).threads) == 1
    chat.clock.elapse(2 * UNLOAD_EVERY_S)
    await eventually(lambda: len(alive(codex_session.CodexSession)) <= before + 1)
    await chat.stranger("Zoe").send("Who am I?")
    assert "I am Zoe" in chat.model.last.text and "Yan" not in chat.model.last.text


@pytest.mark.slow
async def test_visitors_take_turns_on_claude_code_and_keep_their_threads(chat):
    chat.use_claude()
    chat.configure(agent={"profile": "assistant"}, access={"open": True, "visitor_turns": 1})
    chat.model.respond = lambda request: final("Yes.")
    zoe, yan = chat.stranger("Zoe"), chat.stranger("Yan")
    zoe.post("I am Zoe")
    await yan.send("I am Yan")
    await zoe.send("Who am I?")
    assert "I am Zoe" in chat.model.last.text and "Yan" not in chat.model.last.text
    assert (await audited(chat)).inputs == {"answered": 3}


@pytest.mark.slow
async def test_people_usage_and_the_page_stay_short_with_many_visitors(chat, desk):
    chat.patience_s = 120
    await chat.start()
    await desk.crowd(people(120))
    await chat.settle()
    for command in ("/people", "/people visitors", "/people person1", "/usage"):
        before = len(chat.texts)
        await chat.send(command)
        [answer] = chat.texts[before:]
        assert len(re.findall(r"desk:person", answer)) <= 30
    assert "Visitors: 120" in chat.texts[0]
    assert "And 100 more" in chat.texts[1]
    await chat.send("/people person117")
    assert chat.texts[-1].count("desk:") == 1
    async with serving(chat.home.database) as link, aiohttp.ClientSession() as http:
        for page in ("", "stats"):
            root, _, query = link.partition("?")
            async with http.get(f"{root}{page}?{query}") as response:
                assert 0 < len(set(re.findall(r"desk:person\d+", await response.text()))) <= 100
