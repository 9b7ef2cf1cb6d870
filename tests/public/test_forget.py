"""What /forget deletes and keeps, and how it meets kills, restores, faults and work under way."""

import sqlite3
from contextlib import closing
from subprocess import PIPE, STDOUT

import pytest

from lastword import LastwordError
from lastword.channels import Kind
from lastword.cli import backups
from lastword.runtime import notices
from lastword.runtime.erasure import eraser, service
from lastword.runtime.notices import words
from lastword.runtime.store import erasures, search
from lastword.runtime.utils import vacuum
from lastword.testing import FakeAgent, Gate, final, hang, schedule, together, tokens, tool
from tests.public.helpers import Desk
from tests.public.traces import MARKER, OTHERS, assert_forgotten, files_with, forget

pytestmark = pytest.mark.usefixtures("bot")

DONE, IN_PART = words(notices.FORGOTTEN), words(notices.FORGOTTEN_IN_PART)


@pytest.fixture
async def eve(chat):
    """A visitor, whose name is the marker too."""
    return chat.stranger(MARKER.title())


async def talk(chat, person, text=MARKER):
    chat.model.will(final(f"About {text}"))
    return await person.send(f"My secret is {text}", file=(f"{text}.txt", text.encode()))


async def run_forget(chat, *arguments, answer=b""):
    process = await chat.spawn("forget", *arguments, stdin=PIPE, stdout=PIPE, stderr=STDOUT)
    output, _ = await process.communicate(answer)
    return process.returncode, output.decode()


def others_rows(chat, address):
    tables = {"inbox": "conversation", "turns": "conversation", "deliveries": "target"}
    tables |= {"conversations": "id", "jobs": "conversation"}
    return {
        table: chat.rows(f"SELECT * FROM {table} WHERE {column} = ?", address)
        for table, column in tables.items()
    }


async def test_nothing_is_deleted_without_the_confirmation(chat, eve):
    await talk(chat, eve)
    await eve.send("/forget")
    assert eve.texts[-1] == words(notices.FORGET_CONFIRM)
    await eve.press("Keep it")
    await eve.receives("I have deleted nothing.")
    assert len(chat.turns) == 1
    assert chat.rows("SELECT * FROM erasures") == []


async def test_everything_of_one_person_goes_and_nothing_of_another(chat, eve):
    other = chat.stranger("Max")
    for person, text in ((other, OTHERS), (eve, MARKER)):
        await talk(chat, person, text)
        chat.model.will(schedule(f"Remind of {text}", in_s=5000), final("Scheduled."))
        await person.send("Remind me")
        await person.send("/new")
        await talk(chat, person, text)
    await chat.settle()
    search.index_batch(chat.home.database)
    assert chat.rows("SELECT * FROM search_terms WHERE term = ?", MARKER[:3])
    before = others_rows(chat, other.address)

    assert await forget(chat, eve) == DONE

    assert_forgotten(chat)
    assert not files_with(MARKER.title(), chat.folder)
    assert others_rows(chat, other.address) == before
    assert any(path.endswith(f"{OTHERS}.txt") for path in files_with(OTHERS, chat.folder))
    assert chat.rows("SELECT * FROM search_terms WHERE term = ?", OTHERS[:3])
    await eve.send("/jobs")
    assert "no " in eve.texts[-1]
    await eve.send("/resume")
    assert not eve.messages[-1].buttons
    chat.model.will(final("Hello."))
    await eve.send("Hello")
    assert "secret" not in chat.model.last.text


async def test_topics_of_the_chat_go_and_a_chat_with_a_longer_id_stays(chat, bot):
    bot.add_channel(desk := Desk())
    await chat.start()
    chat.model.will(*[final("Yes.")] * 3)
    await desk.say("eve", MARKER)
    await desk.say("eve", MARKER, topic="bills")
    await desk.say("eve2", OTHERS)
    await chat.settle()
    await desk.say("eve", "/forget yes")
    await chat.settle()
    assert desk.texts["eve"][-1] == DONE
    assert_forgotten(chat)
    assert [turn.conversation for turn in chat.turns] == ["desk:eve2"]


async def test_a_shared_chat_is_never_deleted(chat, bot):
    bot.add_channel(desk := Desk())
    chat.configure(access={"open": False})
    chat.model.will(*[final("Yes.")] * 3)
    await (in_group := chat.user(group=True)).send(f"@lastword_bot {OTHERS}")
    await in_group.send("/forget@lastword_bot yes")
    assert in_group.texts[-1] == words(notices.FORGET_ONLY_IN_PRIVATE)
    for person in ("kim", "lee"):  # The channel wrongly calls this chat private.
        await desk.receive("room", "Hello", person=person)
        await chat.settle()
    await desk.receive("room", "/forget yes", person="lee")
    await chat.settle()
    assert desk.texts["room"][-1] == words(notices.FORGET_ONLY_IN_PRIVATE)

    assert await forget(chat, chat.owner) == DONE
    assert len(chat.turns) == 3


async def test_a_sent_file_stays_only_if_someone_else_was_sent_it(chat):
    chat.configure(agent={"profile": "coding"}, access={"open": False})
    (chat.workspace / "menu.txt").write_text(OTHERS)
    (bill := chat.workspace / "bill.txt").write_text(MARKER)
    chat.model.will(final("Here", files=["menu.txt"]), final("Here", files=["menu.txt", bill.name]))
    await chat.send("The menu")
    await (bob := chat.user("Bob")).send("The menu and my bill")
    bill.unlink()

    await forget(chat, bob)

    assert_forgotten(chat)
    assert [path.name for path in chat.home.outgoing.glob("*/*")] == ["menu.txt"]


async def test_a_link_among_the_attachments_is_not_followed(chat, eve):
    await talk(chat, eve)
    (precious := chat.folder / "precious").mkdir()
    (precious / "file").write_text("kept")
    [attachment] = chat.folder.rglob(f"{MARKER}.txt")
    (attachment.parent / "link").symlink_to(precious)
    await forget(chat, eve)
    assert_forgotten(chat)
    assert (precious / "file").read_text() == "kept"


async def test_limits_still_apply_and_do_not_prevent_it(chat, eve):
    chat.configure(access={"messages_per_hour": 1, "visitor_tokens_per_day": 1000})
    chat.model.will(together(tokens(5000), final(MARKER)))
    await eve.send(MARKER)
    await eve.send("One more")

    assert await forget(chat, eve) == DONE

    await chat.restart()
    await eve.send("A fresh start?")
    assert chat.model.count == 1
    assert chat.rows("SELECT input_tokens FROM spending")[0].input_tokens == 5000


async def test_a_flood_while_it_runs_meets_the_limits(chat, bot, monkeypatch):
    gate = Gate()
    monkeypatch.setattr(FakeAgent, "delete_conversations", lambda *_: gate.pass_through())
    chat.configure(access={"messages_per_hour": 3})
    bot.add_channel(desk := Desk())
    await chat.start()
    await desk.say("eve", "/forget yes")
    await gate.reached()
    for number in range(10):
        await desk.say("eve", f"Message {number}")
    await chat.until(lambda: desk.texts["eve"], "the limit's notice")
    await chat.flush()
    assert len(chat.rows("SELECT id FROM inbox WHERE settled_at IS NULL")) == 2
    chat.model.will(final("Both read."))
    gate.open()
    await chat.settle()
    assert desk.texts["eve"][1:] == [DONE, "Both read."]
    assert_forgotten(chat)


async def test_the_slot_of_a_forgotten_turn_goes_to_the_next_visitor(chat, eve):
    chat.configure(access={"visitor_turns": 1})
    chat.model.will(hang(), final("Your turn."))
    eve.post(MARKER)
    await chat.until(lambda: chat.model.count)
    (other := chat.stranger("Max")).post("Hello")
    await forget(chat, eve)
    assert other.texts[-1] == "Your turn."


async def test_a_replay_or_an_edit_does_not_bring_the_text_back(chat, bot, eve):
    bot.add_channel(desk := Desk())
    chat.model.will(final("Yes."), final("Yes."))
    await chat.turn_of(said := eve.post(MARKER))
    await desk.say("eve", MARKER, message_id="1")
    await chat.settle()
    await forget(chat, eve)
    await desk.say("eve", "/forget yes")
    await chat.settle()

    eve.edit(said, MARKER)  # Telegram also reports a reaction in this way.
    await desk.say("eve", MARKER, message_id="1")
    await chat.settle()

    assert chat.model.count == 2
    assert_forgotten(chat)


async def test_a_tool_that_ends_later_writes_nothing_back(chat, bot, eve):
    gate = Gate()

    @bot.tool(role="guest")
    async def look_up(name: str) -> str:
        """Look something up."""
        await gate.pass_through()
        return f"Found {name}"

    chat.model.will(together(tool("look_up", name=MARKER), final("I am on it.")))
    eve.post(MARKER)
    await gate.reached()
    await forget(chat, eve)
    gate.open()
    await chat.settle()
    assert_forgotten(chat)
    assert chat.rows("SELECT * FROM turn_events") == []


async def test_a_request_for_an_owners_approval_is_withdrawn(chat, bot, eve):
    refunds = []

    @bot.tool(role="guest", approval=True)
    async def refund(order: str) -> str:
        """Refund an order."""
        refunds.append(order)
        return "Done"

    chat.model.will(tool("refund", order=MARKER))
    eve.post("Refund it")
    card = await chat.until(lambda: chat.owner.with_button("Allow"))
    data = card.buttons["Allow"]
    await forget(chat, eve)
    chat.owner.tap("Allow", card, data=data)
    await chat.settle()
    assert refunds == []
    assert_forgotten(chat)


async def test_unsent_messages_are_dropped(chat, bot):
    bot.add_channel(desk := Desk())
    await chat.start()
    desk.sends_may_end.clear()
    await desk.say("eve", "/help")
    chat.model.will(final(MARKER))
    await desk.say("eve", MARKER)
    await chat.until(lambda: chat.rows("SELECT * FROM deliveries WHERE intent = 'final'"))
    await desk.say("eve", "/forget yes")
    await chat.until(lambda: chat.rows("SELECT * FROM erasures WHERE finished_at NOT NULL"))
    desk.sends_may_end.set()
    await chat.settle()
    assert desk.texts["eve"][1:] == [DONE]
    assert_forgotten(chat)


@pytest.mark.parametrize("step", ["delete_rows", "delete_elsewhere", "_empty"])
async def test_after_a_kill_it_is_finished_and_later_input_is_answered(
    chat, eve, monkeypatch, step
):
    await talk(chat, eve)
    chat.model.will(hang())
    eve.post(f"More of {MARKER}")
    await chat.until(lambda: chat.model.count == 2)
    gate = Gate()
    with monkeypatch.context() as patched:
        patched.setattr(eraser.Eraser, step, lambda *_: gate.pass_through())
        eve.post("/forget yes")
        await gate.reached()
        eve.post("Hello again")
        await chat.until(lambda: chat.rows("SELECT * FROM inbox WHERE text = 'Hello again'"))
        await chat.crash()

    chat.model.will(final("Who are you?"))
    await chat.settle()

    assert eve.texts[-2:] == [DONE, "Who are you?"]
    assert "secret" not in chat.model.last.text
    assert_forgotten(chat)


@pytest.mark.parametrize("error", [LastwordError("The disk is away."), KeyError("bug")])
async def test_an_agent_that_fails_is_asked_again(chat, eve, monkeypatch, error):
    calls = []

    async def delete_conversations(self, threads):
        calls.append(threads)
        if len(calls) == 1:
            raise error

    monkeypatch.setattr(FakeAgent, "delete_conversations", delete_conversations)
    await talk(chat, eve)
    [thread] = (row.thread for row in chat.rows("SELECT thread FROM conversations"))

    assert await forget(chat, eve) == IN_PART

    assert_forgotten(chat)
    assert chat.rows("SELECT problem FROM erasures")[0].problem
    await chat.until(lambda: len(calls) == 2 or chat.clock.elapse(service.RETRY_S))
    await chat.until(lambda: chat.rows("SELECT * FROM erasures WHERE finished_at NOT NULL"))
    assert calls == [{eve.address: [thread]}] * 2


async def test_a_reader_of_the_database_only_delays_the_wipe(chat, eve, monkeypatch):
    monkeypatch.setattr(vacuum, "_BUSY_S", 0)
    await talk(chat, eve)
    with closing(sqlite3.connect(chat.home.database)) as reader:
        reader.executescript("BEGIN; SELECT * FROM inbox")
        assert await forget(chat, eve) == IN_PART
    await chat.restart()
    await chat.settle()
    assert_forgotten(chat)


async def test_many_requests_share_the_rewrite_of_the_database(chat, bot, monkeypatch):
    rewrites, gate = [], Gate()
    monkeypatch.setattr(FakeAgent, "delete_conversations", lambda *_: gate.pass_through())
    monkeypatch.setattr(erasures, "vacuum", lambda path: rewrites.append(vacuum.vacuum(path)))
    bot.add_channel(desk := Desk())
    await chat.start()
    people = [f"person{number}" for number in range(20)]
    await desk.say(people[0], "/forget yes")
    await gate.reached()
    await desk.crowd(people[1:], "forget yes", Kind.COMMAND)
    await chat.until(lambda: len(chat.rows("SELECT id FROM erasures")) == len(people))
    gate.open()
    await chat.settle()
    assert [desk.texts[person] for person in people] == [[DONE]] * len(people)
    assert len(rewrites) == 2


async def test_a_restore_of_an_older_backup_does_not_bring_it_back(chat, eve, tmp_path_factory):
    await talk(chat, chat.owner, OTHERS)
    await talk(chat, eve)
    chat.model.will(schedule(MARKER, in_s=5000), hang())
    eve.post(f"Unanswered {MARKER}")
    await chat.until(lambda: chat.model.count == 4)
    await chat.flush()
    backups.write(chat.home.database, backup := tmp_path_factory.mktemp("away") / "backup.db")
    await forget(chat, eve)
    await chat.stop()
    told = len(eve.texts)

    assert backups.restore(backup, chat.home, chat.env).forgotten == 1

    assert_forgotten(chat)
    await chat.settle()
    assert (chat.model.count, len(eve.texts)) == (4, told)
    assert [turn.conversation for turn in chat.turns] == [chat.owner.address]
    assert chat.rows("SELECT * FROM erasures WHERE finished_at IS NULL") == []


async def test_a_backup_from_after_it_keeps_the_new_conversation(chat, eve):
    await forget(chat, eve)
    await talk(chat, eve, OTHERS)
    await chat.stop()
    backups.write(chat.home.database, backup := chat.home.path / "backup.db")
    assert backups.restore(backup, chat.home, chat.env).forgotten == 0
    assert len(await chat.settle()) == 1


@pytest.mark.slow
async def test_the_command_line_asks_first_and_knows_who_is_meant(chat, eve):
    await talk(chat, eve)
    await chat.send(f"/people {eve.address} block")
    code, output = await run_forget(chat, "6001", "--yes")
    assert code == 1
    assert "no record of '6001'" in output
    assert (await run_forget(chat, eve.address, answer=b"n\n"))[0] == 1
    assert len(chat.turns) == 1
    told = len(eve.texts)

    assert (await run_forget(chat, eve.address, answer=b"y\n"))[0] == 0

    assert_forgotten(chat)
    await eve.send("Am I still blocked?")
    assert (chat.model.count, len(eve.texts)) == (1, told)


@pytest.mark.slow
async def test_what_a_stopped_bot_cannot_do_without_its_app_is_done_at_its_start(chat, eve):
    chat.model.will(hang())
    eve.post(MARKER)
    await chat.until(lambda: chat.model.count)
    await chat.crash()
    chat.configure(agent={"name": "codex"})  # The command knows no fake agent.

    code, output = await run_forget(chat, eve.address, "--yes")

    assert code == 1
    assert "The agent fake is not set up here" in output
    assert_forgotten(chat)
    chat.configure(agent={"name": "fake"})
    await chat.settle()
    assert (eve.texts, chat.model.count) == ([DONE], 1)
