"""What waiting work may do is decided by its person's role when it acts."""

import pytest

from lastword.testing import Gate, final, progress, shell, tool
from tests.waiting.helpers import card, findings


@pytest.mark.parametrize("change", ["guest", "remove"])
@pytest.mark.parametrize("shared", [False, True])
async def test_a_background_command_is_stopped_when_its_person_loses_their_rights(
    chat, agent, change, shared
):
    ann, bob = chat.user("Ann", group=True), chat.user("Bob", group=True)
    chat.model.will(gate := Gate(), progress("On it"), agent.leaves_running("watch", final("Yes.")))
    asked = bob.post("@lastword_bot Watch the files")
    await gate.reached()
    if shared:
        await chat.steered(ann.post("@lastword_bot Yes, do"))
    gate.open()
    await chat.turn_of(asked)
    await chat.send(f"/people telegram:{bob.id} {change}")
    await chat.settle()
    assert (agent.closed, findings(chat)) == (["watch"], [])
    assert ("I ended a background command" in bob.texts[-1]) == (change == "guest" or shared)


async def test_a_guests_own_background_command_goes_on(chat, agent):
    chat.model.will(agent.leaves_running("watch", final("Yes.")))
    await chat.user("Gus").send("Watch the files")
    await chat.send("/people telegram:1002 guest")
    await chat.settle()
    assert agent.closed == []


@pytest.mark.parametrize("change", ["member", "remove"])
async def test_a_guests_approval_goes_to_another_owner(chat, change):
    bob, gus = chat.user("Bob"), chat.user("Gus")
    await chat.send(f"/people telegram:{bob.id} owner")
    chat.model.will(shell("make", ask="To build"), final("Built."))
    asked = gus.post("Build it")
    first = await card(chat, chat.owner)
    await bob.send(f"/people telegram:1001 {change}")
    await bob.press("Allow")
    await chat.turn_of(asked)
    assert "runs no command" in chat.model.last.news and "Bob" in gus.texts[-2]
    if change == "member":
        await chat.until(lambda: "Allow" not in first.buttons)


@pytest.mark.parametrize("button", ["Allow", "Allow for this conversation"])
async def test_an_owners_tool_does_not_run_for_one_who_has_become_a_member(chat, bot, button):
    wiped, bob = [], chat.user("Bob")

    @bot.tool(approval=True, role="owner")
    def wipe():
        """Delete everything."""
        wiped.append(True)

    await chat.send(f"/people telegram:{bob.id} owner")
    chat.model.will(tool("wipe"), final("Not done."))
    asked = chat.post("Wipe it")
    pending = await card(chat, chat.owner)
    await bob.send("/people telegram:1001 member")
    await chat.press(button, pending)
    await chat.turn_of(asked)
    assert wiped == [] and "takes the role of owner" in chat.model.last.news
