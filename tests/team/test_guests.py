"""A guest needs other people's approvals, and their turns are kept apart from others'."""

import pytest

from lastword.testing import Gate, final, hang, message, progress, provider_error, schedule, shell
from lastword.testing.fake_agent import FakeAgent
from tests.api.helpers import Rooms

pytestmark = pytest.mark.usefixtures("bot")


async def test_every_approval_from_a_guests_private_chat_goes_to_the_owner(team):
    gus = team.user("Gus")
    team.model.will(shell("make", ask="Build"), shell("make", ask="Build"), final("Done."))
    asked = gus.post("Build it")
    for label in ("Allow", "Deny"):
        request = await team.receives("The guest Gus (telegram:1003) needs an approval")
        assert "make" in request.text and [*request.buttons] == ["Allow", "Deny"]
        await gus.receives("I have asked")
        await team.owner.press(label, request)
    await team.turn_of(asked)
    assert "telegram:1001" in gus.texts[0] and not any(message.buttons for message in gus.messages)
    rows = team.rows("SELECT * FROM approvals")
    assert [row.verdict for row in rows] == ["once", "denied"]
    people = {(row.conversation, row.asked_by, row.decided_by) for row in rows}
    assert people == {("telegram:1003", "telegram:1003", "telegram:1001")}


async def test_in_a_group_a_member_approves_and_their_grants_do_not_cover_the_guest(team):
    bob, gus = team.user("Bob", group=True), team.user("Gus", group=True)
    team.model.will(*[shell("make", ask="Build"), final("Done.")] * 2)
    asked = bob.post("@lastword_bot build")
    await bob.press("Allow for this conversation")
    await team.turn_of(asked)
    asked = gus.post("@lastword_bot build")
    await gus.receives("A member or an owner decides")
    assert "Only a member" in (await gus.press("Allow")).toast
    await bob.press("Allow")
    assert ((await team.turn_of(asked)).outcome, team.texts) == ("answered", [])


async def test_an_owner_who_cannot_be_reached_is_passed_over(team):
    bob, gus = team.user("Bob"), team.user("Gus")
    team.configure(access={"owners": ["telegram:1001", "telegram:1002"]})
    team.block()
    team.model.will(*[shell("make", ask="Build"), final("Done.")] * 2)
    asked = gus.post("Build it")
    await bob.press("Allow")
    await team.turn_of(asked)
    bob.block()
    await gus.send("Again")
    assert "cannot reach any owner" in gus.texts[-2] and "denied" in team.model.last.results[-1]


async def test_a_guest_on_a_channel_without_buttons_cannot_type_their_own_approval(team, bot):
    bot.add_channel(rooms := Rooms())
    team.configure(access={"guests": ["rooms:bob"]})
    team.model.will(shell("make", ask="Build"), final("Done."))
    await team.start()
    await rooms.say("Build it")
    await team.receives("needs an approval")
    await rooms.say("1")
    await team.press("Deny")
    await team.settle()
    assert [row.verdict for row in team.rows("SELECT verdict FROM approvals")] == ["denied"]


async def test_a_guests_job_needs_the_owners_approval_and_keeps_a_guests_rights(team):
    gus = team.user("Gus")
    team.model.will(schedule("Tea", in_s=600), final("Noted."))
    event = await gus.post_event("Remind him")
    assert "Schedule this job?" in (await team.receives("The guest")).text
    await team.press("Allow")
    await team.turn_of(event)
    team.model.will(final("Tea time."))
    team.clock.advance(600)
    await gus.receives("Tea time.")
    assert "This turn is a guest's" in team.model.last.news


@pytest.mark.parametrize(("first", "second"), [("Bob", "Gus"), ("Gus", "Bob"), ("Gus", "Gil")])
async def test_a_guests_turn_is_shared_with_nobody(team, first, second):
    gate = Gate()
    team.model.will(gate, progress("Looking"), final("First."), final("Second."))
    team.user(first, group=True).post("@lastword_bot one")
    await gate.reached()
    (late := team.user(second, group=True)).post("@lastword_bot two")
    await late.send("/status@lastword_bot")
    gate.open()
    assert [len(turn.inputs) for turn in await team.settle()] == [1, 1]


async def test_a_guest_cannot_write_to_another_chat(team):
    team.model.will(message("Psst", target="telegram:1001", final=False), final("No."))
    await team.user("Gus").send("Tell Ann")
    assert team.texts == [] and team.user("Gus").texts == ["No."]


async def test_a_guests_turn_cannot_rewrite_what_others_were_told(team):
    bob, gus = team.user("Bob", group=True), team.user("Gus", group=True)

    def edit(index):
        return lambda _: message("Changed", action="edit", message_id=str(bob.messages[index].id))

    team.model.will(final("Do not ship."), progress("Looking"), edit(0), edit(1), final("Done."))
    await bob.send("@lastword_bot ship?")
    await gus.send("@lastword_bot change that")
    assert bob.texts == ["Do not ship.", "Changed", "Done."]
    assert "only the messages that it sent" in team.model.last.results[-2]


async def test_a_member_who_is_made_a_guest_loses_the_turn_under_way(team):
    bob, gate = team.user("Bob"), Gate()
    team.model.will(gate, hang())
    asked = bob.post("Work")
    await gate.reached()
    await team.send("/people telegram:1002 guest")
    gate.open()
    assert (await team.turn_of(asked)).outcome == "failed" and "guest from now on" in bob.texts[0]


async def test_a_guest_gets_no_button_that_they_cannot_press(team, bot):
    (other := FakeAgent(team.model)).name = "other"
    bot.add_agent(other)
    bob, gus = team.user("Bob", group=True), team.user("Gus", group=True)
    team.model.will(schedule("Tea", in_s=600), final("Will do."))
    await bob.send("@lastword_bot Remind me")
    for text, label in (("/jobs", "Cancel job 1"), ("/dif", "/diff"), ("Hi", "Try with Other")):
        for person in (bob, gus):
            if text == "Hi":
                team.model.will(provider_error("usage_limit_reached"))
            await person.send(f"@lastword_bot {text} {person.id}")
            assert (label in person.messages[-1].buttons) == (person is bob), text
