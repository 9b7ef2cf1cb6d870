"""An unanswered approval request is explained to the model, and holds up no other work."""

import pytest

from lastword.agents import Question, QuestionAsked
from lastword.testing import Gate, final, hang, schedule, shell, tool
from tests.waiting.helpers import card, findings

DEPLOY = shell("./deploy", ask="To deploy")


@pytest.mark.parametrize("step", [DEPLOY, tool("refund")], ids=["command", "tool"])
@pytest.mark.parametrize("fate", ["expired", "could not be shown"])
async def test_the_model_is_told_that_an_unanswered_request_was_not_a_denial(chat, bot, step, fate):
    @bot.tool(approval=True)
    def refund():
        """Pay money back."""

    chat.model.will(step, final("Not done."))
    if fate == "expired":
        asked = chat.post("Do it")
        await card(chat, chat.owner)
        chat.clock.elapse(3600)
    else:
        chat.block()
        asked = chat.user("Gus" if step is DEPLOY else "Ann").post("Do it")
    await chat.turn_of(asked)
    assert fate in chat.model.last.news and "No person refused" in chat.model.last.news


async def open_a_jobs_card(chat, person):
    chat.model.will(schedule("Deploy the site", in_s=600), final("Will do."), DEPLOY)
    await person.send("@lastword_bot Deploy later")
    chat.clock.advance(600)
    return await card(chat, person)


@pytest.mark.parametrize("writer", ["Ann", "Gus"])
async def test_a_jobs_card_holds_up_no_message_and_can_still_be_allowed(chat, agent, writer):
    ann, other = chat.user("Ann", group=True), chat.user(writer, group=True)
    await open_a_jobs_card(chat, ann)
    if writer == "Gus":  # a guest's message needs a turn of its own
        chat.model.will(final("The deploy waits."))
    chat.model.will(final("It is noon."))
    await other.send("@lastword_bot What time is it?")
    assert other.texts[-1] == "It is noon." and "stays open" in chat.model.last.text
    chat.model.will(DEPLOY, DEPLOY, final("Deployed."))
    await ann.press("Allow")
    await chat.until(lambda: len(chat.rows("SELECT id FROM approvals")) == 2)
    await chat.until(lambda: chat.app.engine.asking)
    await ann.press(
        "Deny", await chat.until(lambda: "Deny" in ann.messages[-1].buttons and ann.messages[-1])
    )
    await chat.settle()
    assert chat.model.last.results[-2:] == [
        "The fake agent runs no command.",
        "The command was denied.",
    ]
    assert (ann.texts[-1], findings(chat)) == ("Deployed.", [])


async def test_a_late_allow_covers_no_other_request(chat):
    first = await open_a_jobs_card(chat, chat.owner)
    chat.model.will(final("Hello."), shell("rm -r /srv", ask="To deploy"), final("Not done."))
    await chat.send("Hello")
    await chat.press("Allow", first)
    await chat.receives("rm -r /srv")
    await chat.press("Deny")
    await chat.receives("Not done.")


async def test_a_card_that_was_left_open_expires(chat):
    first = await open_a_jobs_card(chat, chat.owner)
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    chat.clock.elapse(3600)
    await chat.until(lambda: [*first.buttons] == ["Expired"])
    assert len(await chat.settle()) == 2


def reminders(person):
    return [text for text in person.texts if "is due: Take the pizza out" in text]


@pytest.mark.parametrize("asker", ["Ann", "Bob"])
@pytest.mark.parametrize("first", ["card", "reminder"])
async def test_a_reminder_arrives_on_time_while_a_card_is_open(chat, asker, first):
    ann, other = chat.user("Ann", group=True), chat.user(asker, group=True)
    chat.model.will(schedule("Take the pizza out", in_s=600), final("Will do."))
    await ann.send("@lastword_bot Remind me")
    chat.model.will(gate := Gate(), DEPLOY)
    other.post("@lastword_bot Deploy")
    await gate.reached()
    if first == "reminder":
        chat.clock.advance(600)
        await chat.until(lambda: chat.rows("SELECT id FROM inbox WHERE job = 1"))
    gate.open()
    pending = await card(chat, other)
    if first == "card":
        chat.clock.advance(600)
    await chat.until(lambda: reminders(ann), "the reminder")
    chat.model.respond = lambda request: final(f"Answer {chat.model.count}.")
    await other.press("Allow", pending)
    await chat.settle()
    assert "runs no command" in str(chat.model.last.results)
    assert "Take the pizza out" in chat.model.last.news
    assert (len(reminders(ann)), findings(chat)) == (1, [])


async def test_a_reminder_arrives_on_time_while_a_question_is_open(chat, agent):
    def ask(request):
        agent.line.tell(QuestionAsked("which", Question("Which one?", ("This", "That"))))
        return hang()

    chat.model.will(schedule("Take the pizza out", in_s=600), final("Will do."), ask)
    await chat.send("Remind me")
    chat.post("Pick one")
    await chat.receives("Which one?")
    chat.clock.advance(600)
    await chat.until(lambda: reminders(chat.owner), "the reminder")


async def test_a_reminder_that_its_turn_never_read_keeps_its_place(chat):
    ann, bob = chat.user("Ann", group=True), chat.user("Bob", group=True)
    for person, prompt, in_s in [(bob, "Early", 600), (ann, "Late", 700)]:
        chat.model.will(schedule(prompt, in_s=in_s), final("Will do."))
        await person.send("@lastword_bot Remind me")
    chat.model.will(gate := Gate(), final("Done."), final("First."), final("Second."))
    ann.post("@lastword_bot Work")
    await gate.reached()
    chat.clock.advance(800)
    await chat.until(lambda: chat.rows("SELECT 1 FROM inbox WHERE text = 'Late' AND turn_id"))
    gate.open()
    turns = await chat.settle()
    assert [turn.inputs[0].text for turn in turns[-2:]] == ["Early", "Late"]


async def test_a_job_that_is_approved_after_its_time_is_not_out_of_order(chat):
    chat.model.will(schedule("Early", in_s=600), final("Will do."), schedule("Late", in_s=5))
    chat.model.respond = lambda request: final("Well.")
    await chat.send("Remind me")
    await chat.post_event("Check soon")
    await card(chat, chat.owner)
    chat.clock.advance(700)
    await chat.until(lambda: "is due" in chat.texts[-1])
    chat.clock.advance(1)
    await chat.press("Allow")
    await chat.until(lambda: len(chat.rows("SELECT 1 FROM jobs WHERE fired")) == 2)
    await chat.settle()
    assert (len(chat.rows("SELECT 1 FROM jobs")), findings(chat)) == (2, [])
