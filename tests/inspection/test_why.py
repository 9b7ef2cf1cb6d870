"""/why explains a turn in the chat, as far as the asker may see it."""

import pytest

from lastword import Bot
from lastword.inspect.summary import verdict
from lastword.runtime.store.reports.history import History
from lastword.testing import Gate, final, prose, provider_error, shell, together, tool


@pytest.fixture
def bot(chat):
    chat.use(bot := Bot())
    chat.use_fake_agent()
    return bot


async def why(person, **how):
    await person.send("/why", **how)
    return person.texts[-1]


@pytest.mark.slow
async def test_it_gives_the_pages_explanation_and_the_steps_and_asks_no_model(chat, each_agent):
    thinking = prose("PRIVATE", closing=False)
    chat.model.will(together(thinking, shell("echo $((6 * 707)); exit 3")), final("It failed."))
    turn = await chat.send("Work it out")
    answer = await why(chat)
    assert verdict(History(chat.home.database).turn_detail(turn.id)) in answer
    assert "Message from Ann" in answer and "“echo $((6 * 707)); exit 3”: exit 3" in answer
    assert "4242" not in answer and "PRIVATE" not in answer and chat.model.count == 2


async def test_a_reply_picks_that_messages_turn_and_only_in_this_chat(chat, bot):
    assert await why(chat) == "There is no turn here yet."
    chat.model.will(shell("make *one*"), final("One."), final("Two."), final("Bob's."))
    await chat.turn_of(asked := chat.post("First"))
    answer = chat.messages[-1]
    await chat.send("Second")
    await chat.user("Bob").send("Mine")
    assert (await why(chat)).startswith("Turn 2:")
    for message in (asked, answer):
        explanation = await why(chat, reply_to=message)
        assert explanation.startswith("Turn 1:") and "“make *one*”" in explanation
    assert "no turn for that message" in await why(chat, reply_to=chat.messages[-1])


async def test_it_answers_during_a_long_turn_and_shortens_its_steps(chat, bot):
    gate = Gate()
    chat.model.will(*(shell(f"step {n}.") for n in range(20)), together(gate, final("Done.")))
    chat.post("Work")
    await gate.reached()
    answer = await why(chat)
    assert "still open: it waits for the model" in answer and "9 more steps" in answer
    assert [n for n in range(20) if f"step {n}." in answer] == [0, 1, 2, *range(12, 20)]
    gate.open()


async def test_it_quotes_neither_an_event_nor_a_tools_arguments_or_result(chat, bot):
    @bot.tool
    def look_up(order: str):
        """Look an order up."""
        return "PRIVATE result"

    chat.model.will(tool("look_up", order="PRIVATE argument"), final("Done."))
    await chat.event("PRIVATE event")
    answer = await why(chat)
    assert "Event from ci" in answer and "Tool look_up" in answer and "PRIVATE" not in answer


async def test_a_guest_sees_their_own_commands_but_no_others_and_no_errors(chat, bot):
    ann, gus = chat.user("Ann", group=True), chat.user("Gus", group=True)
    chat.configure(access={"guests": [f"telegram:{gus.id}"]})
    chat.model.will(shell("cat PRIVATE"), provider_error(400, "ACCOUNT 7 is closed"))
    await ann.send("@lastword_bot work")
    for_guest, for_owner = await why(gus), await why(ann)
    assert "PRIVATE" in for_owner and "ACCOUNT" in for_owner
    assert "The turn failed" in for_guest and "Command: exit 0" in for_guest
    assert "PRIVATE" not in for_guest and "ACCOUNT" not in for_guest
    chat.model.will(shell("ls"), final("Done."))
    await gus.send("@lastword_bot look")
    assert "“ls”" in await why(gus)


async def test_a_guest_is_not_shown_the_approval_that_only_the_owner_got(chat, bot):
    _, gus = chat.user("Ann"), chat.user("Gus")
    chat.configure(access={"guests": [f"telegram:{gus.id}"]})
    chat.model.will(shell("make", ask="PRIVATE"), final("Built."))
    asked = gus.post("Build it")
    request = await chat.receives("needs an approval")
    await gus.receives("I have asked")
    assert "it waits for a person's answer," in await why(gus)
    await chat.owner.press("Allow", request)
    await chat.turn_of(asked)
