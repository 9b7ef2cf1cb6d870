"""What the status message shows to whom, and that it never outlives its turn."""

import pytest

from lastword import Bot
from lastword.agents import Said, StepOutput, WorkStep
from lastword.testing import Gate, final, hang, lost_response, progress
from lastword.testing.fake_agent import FakeAgent

pytestmark = pytest.mark.slow  # the edits wait for the chat's rate limit

HEADLINE, OUTPUT, FINISHED, COMMENTARY = "Running make", "cc main.c", "✓ Ran ls", "Building it."


class Builder(FakeAgent):
    """Each run is in the middle of a build."""

    name = "builder"

    async def work(self, start, line):
        line.tell(WorkStep("1", "command", "ls", ok=True))
        line.tell(Said(COMMENTARY, closing=False))
        line.tell(WorkStep("2", "command", "make"))
        line.tell(StepOutput("2", f"cc util.c\n{OUTPUT}\n"))
        return await super().work(start, line)


@pytest.fixture(autouse=True)
def builder(chat):
    (bot := Bot()).add_agent(Builder(chat.model))
    chat.use(bot)
    guest = f"telegram:{chat.user('Gus').id}"
    chat.configure(agent={"name": "builder", "status_after_s": 0.02}, access={"guests": [guest]})


async def full_status(chat, person):
    return await chat.until(lambda: (it := person.status) and FINISHED in it.text and it)


def statuses(chat):
    return [it for it in chat.telegram.messages if it.text.startswith((HEADLINE, "Thinking"))]


async def all_are_deleted(chat):
    await chat.until(lambda: all(status.deleted for status in statuses(chat)))
    await chat.until(lambda: not chat.rows("SELECT 1 FROM memos WHERE key LIKE '%status%'"))


@pytest.mark.parametrize(
    ("name", "group", "lines"),
    [
        ("Ann", False, [OUTPUT, "", FINISHED, "", COMMENTARY]),
        ("Ann", True, ["", FINISHED]),
        ("Gus", False, ["", FINISHED]),
    ],
)
async def test_only_a_member_in_private_sees_output_and_commentary(chat, name, group, lines):
    person = chat.user(name, group=group)
    chat.model.will(gate := Gate(), final("Done."))
    asked = person.post("@lastword_bot Build it")
    status = await full_status(chat, person)
    headline, *details = status.text.splitlines()
    assert headline.startswith(f"{HEADLINE} · ") and details == lines
    assert "\n" not in status.earlier[0]  # the version whose id might have been lost
    gate.open()
    await chat.turn_of(asked)
    await all_are_deleted(chat)
    assert person.texts == ["Done."]


async def test_a_message_that_joins_the_turn_gets_a_reaction(chat):
    chat.model.will(gate := Gate(), progress("Going on"), final("Both."))
    first = chat.post("Build it")
    await gate.reached()
    second = chat.post("And test it")
    assert await chat.until(lambda: second.reaction) == "👀"
    gate.open()
    await chat.turn_of(first)
    assert first.reaction is None


async def test_a_status_whose_response_was_lost_is_found_and_nothing_else_is_touched(chat):
    await chat.send("/forget")
    (menu,) = chat.messages
    chat.telegram.fail(lost_response(), method="sendMessage", text="Working")
    chat.telegram.fail(lost_response(), lost_response(), method="sendMessage", text=" · ")
    chat.model.will(progress("Working"), gate := Gate(), final("Done."))
    asked = chat.post("Build it")
    await chat.until(lambda: [it.deleted for it in statuses(chat)] == [True, True, False])
    gate.open()
    await chat.turn_of(asked)
    await all_are_deleted(chat)
    assert chat.texts[1:] == ["Working", "Done."] and menu.buttons and not asked.deleted


async def test_a_search_after_a_restart_leaves_earlier_buttons_alone(chat):
    chat.model.will(planning := Gate(), final("The plan."))
    chat.post("/plan Build it")
    await planning.reached()
    polling = chat.telegram.hold(method="getUpdates")
    chat.post("/jobs")
    await polling.reached()
    chat.post("/queue Tidy up")  # This waits at Telegram, with a lower id than the plan's.
    planning.open()
    plan = await chat.receives("The plan.")
    await all_are_deleted(chat)
    await chat.stop()

    earlier = len(statuses(chat))
    chat.telegram.fail(lost_response(), method="sendMessage", text=" · ")
    chat.model.will(tidying := Gate(), final("Done."))
    await chat.start()
    await chat.until(lambda: [it.deleted for it in statuses(chat)[earlier:]] == [True, False])
    tidying.open()
    await chat.settle()
    assert plan.buttons


async def test_a_status_is_found_after_a_kill_during_its_send(chat):
    sending = chat.telegram.hold(method="sendMessage", text=" · ", arrives=True)
    chat.model.will(hang(), final("Done."))
    asked = chat.post("Build it")
    await sending.reached()
    await chat.until(lambda: chat.model.count)
    await chat.restart(crash=True)
    await chat.turn_of(asked)
    await all_are_deleted(chat)
    assert statuses(chat) and chat.texts == ["Done."]


async def test_a_lost_status_is_found_when_the_last_two_sends_overlap(chat):
    chat.telegram.fail(lost_response(), method="sendMessage", text=" · ")
    second = chat.telegram.hold(method="sendMessage", text=" · ")
    answer = chat.telegram.hold(method="sendMessage", text="Done.")
    chat.model.will(gate := Gate(), final("Done."))
    chat.post("Build it")
    await second.reached()
    gate.open()
    await answer.reached()
    second.open()
    await chat.until(lambda: len(statuses(chat)) == 2)
    answer.open()
    await all_are_deleted(chat)


async def test_a_shutdown_removes_the_status(chat):
    chat.model.will(hang())
    chat.post("Build it")
    status = await full_status(chat, chat.owner)
    await chat.stop()
    assert status.deleted


async def test_a_new_guest_or_a_removed_member_keeps_no_status(chat):
    bob = chat.user("Bob")
    for action in ("guest", "remove"):
        chat.model.will(hang())
        bob.post("Build it")
        await full_status(chat, bob)
        await chat.send(f"/people telegram:{bob.id} {action}")
        await all_are_deleted(chat)


async def test_a_status_in_a_chat_that_blocked_the_bot_goes_at_its_next_turn(chat):
    chat.model.will(gate := Gate(), final("Done."), final("Hello."))
    asked = chat.post("Build it")
    await full_status(chat, chat.owner)
    chat.owner.block()
    gate.open()
    await chat.turn_of(asked)
    await chat.until(lambda: [call for call in chat.telegram.called("deleteMessage") if call.error])
    chat.owner.unblock()
    await chat.send("I am back")
    await all_are_deleted(chat)


async def test_a_status_that_is_too_old_to_delete_is_emptied(chat):
    chat.model.will(gate := Gate(), final("Done."))
    chat.post("Build it")
    status = await full_status(chat, chat.owner)
    status.date -= 49 * 3600
    gate.open()
    await chat.until(lambda: status.text == "This turn is over." and not status.buttons)
