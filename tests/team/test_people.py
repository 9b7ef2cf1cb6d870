"""Owners admit and remove people and groups with /invite, /people and /allow."""

import pytest

from lastword.runtime.access import invitations
from lastword.runtime.access.roles import AccessControl
from lastword.testing import Gate, final, hang, lost_response, refusal, schedule
from tests.team.helpers import answers, code_in, invite, outsider

pytestmark = pytest.mark.usefixtures("bot")

OTHER_GROUP = -1001000000002


@pytest.mark.parametrize(("word", "role"), [("", "member"), ("guest", "guest")])
async def test_an_invitation_admits_one_person_permanently(chat, word, role, caplog):
    nia, late = outsider(chat), outsider(chat, 7002, "Lee")
    code = await invite(chat, word)
    await chat.restart()
    await nia.send(f"/start {code}")
    assert "Send me a task" in nia.texts[0]
    await chat.receives(f"Nia (telegram:7001) opened your invitation, and is now a {role}")
    await late.send(f"/start {code}")
    await chat.restart(crash=True)
    assert await answers(chat, nia) and not await answers(chat, late) and late.texts == []
    stored = b"".join(path.read_bytes() for path in chat.home.path.glob("lastword.db*"))
    assert code.encode() not in stored and code not in caplog.text


async def test_a_resent_invitation_is_marked_and_an_undeliverable_one_is_reported(chat):
    chat.fail(lost_response(), text="t.me")
    await chat.send("/invite")
    assert ["may be a repeat" in text for text in chat.texts] == [False, True, False]
    chat.fail(refusal(), text="t.me")
    await chat.send("/invite")
    assert "could not send the link" in chat.texts[-1]


async def test_an_invitation_expires_after_a_day(chat):
    first, second = await invite(chat), await invite(chat)
    nia, lee = outsider(chat), outsider(chat, 7002, "Lee")
    chat.clock.advance(86_000)
    await nia.send(f"/start {first}")
    chat.clock.advance(500)
    await lee.send(f"/start {second}")
    assert (len(nia.texts), lee.texts) == (1, [])


async def test_wrong_codes_get_no_reply_and_lock_the_guesser_out_for_an_hour(chat):
    code, nia = await invite(chat), outsider(chat)
    for guess in (*range(invitations.GUESSES), code):
        await nia.send(f"/start {guess}")
    assert nia.texts == []
    chat.clock.advance(3601)
    await nia.send(f"/start {code}")
    assert await answers(chat, nia)


async def test_no_invitation_is_made_in_a_group_or_for_the_owner_role(chat):
    ann = chat.user(group=True)
    await ann.send("/invite@lastword_bot")
    await chat.send("/invite owner")
    assert "private chat" in ann.texts[0] and "t.me" not in str([ann.texts, chat.texts])


async def test_two_people_with_one_name_are_told_apart_and_changed_by_buttons(chat):
    twins = outsider(chat, 1002, "Sam"), outsider(chat, 1003, "Sam")
    for person in twins:
        await person.send("/status")
    await chat.send("/people")
    await chat.press("Sam (telegram:1003)")
    await chat.press("Make guest")
    await chat.settle()
    await chat.restart()
    await chat.send("/people")
    assert "Sam (telegram:1002): member" in chat.texts[-1]
    assert "Sam (telegram:1003): guest" in chat.texts[-1]


async def test_removal_ends_the_turn_and_the_jobs_at_once_and_outlasts_a_restart(chat):
    bob, gate = chat.user("Bob"), Gate()
    code = await invite(chat)
    chat.model.will(schedule("Tea", in_s=600), gate, hang())
    bob.post("Work")
    await gate.reached()
    await chat.send("/people telegram:1002")
    await chat.press("Remove")
    gate.open()
    (turn,) = await chat.settle()
    assert turn.ended_at and turn.inputs[0].dropped
    chat.clock.advance(600)
    await chat.restart()
    await bob.send(f"/start {code}")  # a link from before the removal
    assert not await answers(chat, bob) and not await answers(chat, chat.user("Bob", group=True))
    assert (bob.texts, len(chat.turns)) == ([], 1)
    await bob.send(f"/start {await invite(chat)}")
    assert await answers(chat, bob)


async def test_the_last_owner_cannot_be_removed_or_demoted(chat):
    for action in ("remove", "member"):
        await chat.send(f"/people telegram:1001 {action}")
        assert "last owner" in chat.texts[-1]


async def test_only_an_owner_can_allow_a_group_and_the_people_command_removes_it(chat):
    ann = outsider(chat, 1001, "Ann", group=OTHER_GROUP)
    bob = outsider(chat, 1002, "Bob", group=OTHER_GROUP)
    await bob.send("/allow@lastword_bot")
    assert bob.texts == []
    await ann.send("/allow@lastword_bot")
    await chat.restart()
    assert await answers(chat, bob)
    assert not await answers(chat, outsider(chat, group=OTHER_GROUP))
    await chat.send("/people")
    await chat.press(f"Team (telegram:{OTHER_GROUP})")
    await chat.press("Remove")
    await chat.settle()
    assert not await answers(chat, bob)


@pytest.mark.slow
async def test_events_go_to_an_owner_and_notify_knows_who_was_invited(chat):
    bob, nia = chat.user("Bob"), outsider(chat)
    chat.configure(access={"owners": ["telegram:1002"], "guests": ["telegram:1001"]})
    await bob.send("/invite")
    await nia.send(f"/start {code_in(bob.texts)}")
    chat.model.will(final("One."), final("Two."), final("Three."))
    await chat.app.notify("Built", "ci", None, None)
    await bob.receives("One.")
    assert await (await chat.spawn("notify", "Built")).wait() == 0
    await bob.receives("Two.")
    assert await (await chat.spawn("notify", "Built", "--target", "telegram:7001")).wait() == 0
    await nia.receives("Three.")


async def test_events_go_to_a_listed_member_when_the_first_listed_user_is_a_guest(chat):
    await outsider(chat).send(f"/start {await invite(chat)}")
    await chat.send("/people telegram:7001 owner")
    await chat.send("/people telegram:1001 guest")
    chat.model.will(final("Built."))
    await chat.app.notify("Built", "ci", None, None)
    await chat.user("Bob").receives("Built.")


async def test_a_first_message_does_not_look_up_everyone_elses_role(team, bot, monkeypatch):
    team.configure(telegram={"allow_users": [*range(1001, 1500)]})
    await team.start()
    asked, role = set(), AccessControl.role
    monkeypatch.setattr(AccessControl, "role", lambda self, who: asked.add(who) or role(self, who))
    team.model.will(final("Hi."))
    await (bob := team.user("Bob")).send("Hello")
    assert asked == {f"telegram:{bob.id}"}


@pytest.mark.slow
async def test_no_event_goes_by_default_to_a_person_who_has_become_a_guest(chat):
    bob = chat.user("Bob")
    chat.configure(schedules={"hourly": {"cron": "0 * * * *", "prompt": "Report."}})
    await chat.send("/people telegram:1002 owner")
    await bob.send("/people telegram:1001 guest")
    chat.model.will(final("Built."), when="Built")
    chat.model.respond = lambda request: final("Reported.")
    assert await (await chat.spawn("notify", "Built")).wait() == 0
    await bob.receives("Built.")
    chat.clock.advance(3600)
    await bob.receives("Reported.")


async def test_a_reaction_to_an_old_allow_does_not_bring_a_group_back(chat):
    ann = outsider(chat, 1001, "Ann", group=OTHER_GROUP)
    await chat.start()
    allowed = ann.post("/allow@lastword_bot")
    await chat.settle()
    await chat.send(f"/people telegram:{OTHER_GROUP} remove")
    ann.edit(allowed, "/allow@lastword_bot")
    assert not await answers(chat, ann)
