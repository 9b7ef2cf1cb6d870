""" "Allow for this project" stores a grant for every conversation of one project."""

import pytest

from lastword.agents import Approval, Grant
from lastword.testing import final, shell
from tests.waiting.helpers import card

HOST = Grant("host:pypi.example", "the host pypi.example", for_project=True)
IN_PROJECT = "Allow for this project"


@pytest.fixture
def reach(chat, agent):
    """Return a script step that asks to reach the host, and answers with the verdict."""

    async def step(request):
        return final(await agent.line.approve(Approval("Reach this host?", (), HOST)))

    return step


async def grant(chat, reach):
    chat.model.will(reach)
    asked = chat.post("Install it")
    await chat.press(IN_PROJECT)
    await chat.turn_of(asked)


async def test_the_grant_holds_in_every_conversation_of_the_project_and_nowhere_else(
    chat, agent, reach
):
    await grant(chat, reach)
    await chat.send("/new")
    await chat.restart(crash=True)
    for person in (chat.owner, chat.user("Bob")):
        chat.model.will(reach)
        await person.send("Again")
        assert (person.texts[-1], agent.setup.grants) == ("granted", (HOST,))
    await chat.send("/project site")
    for person in (chat.owner, chat.user("Gus")):
        chat.model.will(final("Hello."))
        await person.send("Hello")
        assert agent.setup.grants == ()
    [row] = chat.rows("SELECT * FROM approvals")
    assert (row.verdict, row.decided_by) == ("granted_for_project", "telegram:1001")


async def test_the_button_is_offered_only_for_suitable_grants_and_never_to_a_guest(chat, reach):
    chat.model.will(shell("make", ask="To build"), final("No."), reach)
    for person in (chat.owner, chat.user("Gus")):
        asked = person.post("Go")
        assert IN_PROJECT not in (await card(chat, chat.owner)).buttons
        await chat.press("Deny")
        await chat.turn_of(asked)
        await chat.until(lambda: not chat.owner.with_button("Deny"))


async def test_status_lists_the_grant_and_can_revoke_it(chat, agent, reach):
    await grant(chat, reach)
    await chat.send("/status")
    assert "Allowed for this project:" in chat.texts[-1] and HOST.label in chat.texts[-1]
    [(label, data)] = chat.messages[-1].buttons.items()
    await (gus := chat.user("Gus")).send(data.replace("run:", "/"))
    assert "Only a member or an owner" in gus.texts[-1]
    await chat.press(label)
    await chat.receives("Taken back")
    await chat.restart()
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    assert agent.setup.grants == ()
