"""The life of a /plan in the engine. tests/sandbox/test_planning.py has the real sandbox."""

import pytest

from lastword.agents import AgentAbilities, WorkStep
from lastword.runtime.types.agent import BackgroundFinished
from lastword.testing import (
    Gate,
    call,
    final,
    hang,
    message,
    picture,
    progress,
    prose,
    provider_error,
    schedule,
    together,
    tool,
)
from tests.api.helpers import Rooms
from tests.e2e.repos import commit, repository
from tests.events.helpers import bare
from tests.events.helpers import tool as source_tool
from tests.waiting.helpers import PuppetAgent, card, findings, later

CHOICES = ["Go ahead", "Drop"]


async def planned(chat, by=None):
    """Ask for a plan, and return the message that holds it."""
    chat.model.will(final("1. Paint it."))
    await (person := by or chat.owner).send("/plan Paint the shed")
    return person.messages[-1]


def modes(agent):
    return ["plan" if start.setup.planning else "write" for start in agent.starts]


@pytest.mark.parametrize("killed", [False, True])
async def test_go_ahead_works_once_in_the_same_thread(chat, agent, killed):
    plan = await planned(chat)
    assert (plan.text, [*plan.buttons]) == ("1. Paint it.", CHOICES)
    assert "This turn is for planning" in agent.starts[-1].note
    if killed:
        await chat.flush()
        await chat.restart(crash=True)
    chat.model.will(final("Painted."), final("Hello."))
    for _ in range(2):
        chat.owner.tap("Go ahead", plan, data="run:plan go 1")
    await chat.settle()
    assert sorted(chat.texts[1:]) == ["Painted.", "That plan is no longer open. Nothing was done."]
    assert "Go ahead: Paint the shed" in agent.starts[-1].inputs[-1].text
    assert 'chose "Go ahead"' in agent.starts[-1].inputs[-1].text
    assert agent.setup.thread
    await chat.until(lambda: [*plan.buttons] == ["✓ Go ahead · Ann"])
    await chat.send("Hello")
    assert modes(agent) == ["plan", "write", "write"]
    assert not findings(chat)


async def test_a_message_revises_the_plan_and_ends_the_older_buttons(chat, agent):
    first = await planned(chat)
    chat.model.will(together(gate := Gate(), final("1. Paint it blue.")))
    revision = chat.post("In blue")
    await gate.reached()
    await chat.send("/plan go")
    assert chat.texts[-1].startswith("I am still working on the plan")
    gate.open()
    await chat.turn_of(revision)
    assert [*chat.messages[-1].buttons] == CHOICES
    await chat.until(lambda: [*first.buttons] == ["Replaced by a newer plan"])
    await chat.send("/plan go 1")
    assert chat.texts[-1].startswith("That plan is no longer open")
    assert modes(agent) == ["plan", "plan"]


async def test_after_drop_messages_are_ordinary_and_the_model_knows(chat, agent):
    await planned(chat)
    await chat.send("/status")
    assert "A plan is open" in chat.texts[-1]
    await chat.press("Drop")
    await chat.receives("Dropped the plan.")
    chat.model.will(final("Hello."))
    await chat.send("Hello")
    assert modes(agent) == ["plan", "write"]
    assert "dropped your plan" in agent.starts[-1].inputs[0].text
    assert not chat.messages[-1].buttons


async def test_a_plan_waits_behind_a_running_turn_which_can_still_be_steered(chat, agent):
    chat.model.will(together(gate := Gate()), final("Built."), final("1. Paint it."))
    chat.post("Build a shed")
    await gate.reached()
    chat.post("/plan Paint it")
    await chat.receives("Queued")
    await chat.steered(chat.post("With a window"))
    gate.open()
    assert len(await chat.settle()) == 2
    assert modes(agent)[-2:] == ["write", "plan"]
    assert [[*shown.buttons] for shown in chat.messages[1:]] == [[], CHOICES]


async def test_it_stays_read_only_through_a_steer_a_reminder_and_a_kill(chat, agent):
    chat.model.will(together(gate := Gate(), prose("Hm.")), prose("Hm."), hang())
    chat.post("/plan Paint the shed")
    await gate.reached()
    await chat.steered(chat.post("In blue"))
    gate.open()
    await chat.until(lambda: len(chat.model.requests) == 3)
    await chat.flush()
    chat.model.will(final("1. Paint it blue."))
    await chat.restart(crash=True)
    assert len(await chat.settle()) == 1
    assert modes(agent) == ["plan"] * 3
    assert [*chat.messages[-1].buttons] == CHOICES


async def test_a_retry_is_read_only_even_after_the_plan_was_dropped(chat, bot):
    bot.add_agent(spare := type("Spare", (PuppetAgent,), {"name": "spare"})(chat.model))
    chat.model.will(provider_error("usage_limit_reached"), final("1. Paint it."))
    await chat.send("/plan Paint the shed")
    await chat.send("/plan go")
    assert chat.texts[-1].startswith("The plan was not finished")
    await chat.send("/plan drop")
    await chat.press("Try with Spare")
    assert [*(await chat.receives("1. Paint it.")).buttons] == CHOICES
    assert modes(spare) == ["plan"]


async def test_continue_after_a_limit_and_a_kill_is_read_only(chat, agent):
    limit = provider_error("usage_limit_reached", resets_at=chat.clock.now() + 600)
    chat.model.will(limit, final("1. Paint it."))
    await chat.send("/plan Paint the shed")
    await chat.press(next(label for label in chat.messages[-1].buttons if "Continue" in label))
    await chat.receives("I will continue")
    await chat.restart(crash=True)
    await later(chat, 700)
    assert [*(await chat.receives("1. Paint it.")).buttons] == CHOICES
    assert modes(agent) == ["plan", "plan"]


async def test_the_report_of_its_background_command_is_read_only_too(chat, agent):
    chat.model.will(agent.leaves_running("make check", then=final("1. Paint it.")))
    await chat.send("/plan Paint the shed")
    chat.model.will(final("The check passed."))
    done = WorkStep("make check", "command", "make check", ok=True, exit_code=0)
    agent.reports.send(BackgroundFinished(chat.owner.address, done))
    assert not (await chat.receives("The check passed.")).buttons
    assert modes(agent) == ["plan", "plan"]
    assert [*chat.messages[0].buttons] == CHOICES


async def test_queued_text_events_and_guests_do_not_revise_it(chat, agent):
    ann, bob, gus = (chat.user(name, group=True) for name in ("Ann", "Bob", "Gus"))
    plan = await planned(chat, by=ann)
    chat.model.will(final("Swept."), final("Noted."), final("Hello."), final("Painted."))
    await ann.send("/queue Sweep")
    await ann.event("The build is green")
    await gus.send("@lastword_bot Hello")
    await gus.press("Go ahead", plan)
    await gus.receives("Only a member or an owner can use /plan")
    await bob.press("Go ahead", plan)
    await bob.receives("Painted.")
    assert modes(agent) == ["plan", "write", "write", "write", "write"]


@pytest.mark.parametrize("leave", ["/new", "/project site"])
async def test_go_ahead_after_the_chat_has_moved_on_runs_where_it_was_planned(chat, agent, leave):
    await planned(chat)
    chat.model.will(final("1. Paint it blue."))
    await chat.send("In blue")
    plan, thread = chat.messages[-1], agent.setup.thread
    await chat.send(leave)
    chat.model.will(final("Hello."), final("Painted."))
    await chat.send("Hello")
    await chat.restart()
    await chat.press("Go ahead", plan)
    await chat.receives("Painted.")
    assert "in the conversation where the plan was made" in chat.texts[-2]
    assert (agent.setup.workspace, agent.setup.thread) == (chat.workspace, thread)
    assert modes(agent) == ["plan", "plan", "write", "write"]


async def test_it_adds_no_job_and_asks_before_each_tool_of_the_bots(chat, bot):
    calls = []

    @bot.tool
    async def look_up() -> str:
        """Look something up."""
        calls.append("look_up")
        return "Found."

    chat.model.will(schedule("Paint", in_s=60), tool("look_up"), final("1. Paint it."))
    asked = chat.post("/plan Paint the shed")
    request = await card(chat, chat.owner)
    assert "only making a plan" in request.text
    assert ([*request.buttons], calls) == (["Allow", "Deny"], [])
    await chat.press("Allow", request)
    await chat.turn_of(asked)
    assert "No job can be added" in chat.model.last.results[0]
    assert calls == ["look_up"]


async def test_a_reminder_is_on_time_during_a_plan_and_then_has_the_usual_access(chat, agent):
    chat.model.will(schedule("Feed the cat", in_s=60), final("I will."))
    await chat.send("Remind me")
    chat.model.will(together(gate := Gate(), final("1. Paint it.")), final("The cat!"))
    chat.post("/plan Paint the shed")
    await gate.reached()
    chat.clock.advance(61)
    await chat.receives("Job 1 is due: Feed the cat")
    gate.open()
    await chat.receives("The cat!")
    assert modes(agent) == ["write", "plan", "write"]


async def test_a_caption_can_ask_for_a_plan(chat, agent):
    chat.model.will(final("1. Paint it."))
    await chat.send("/plan Make it look like this", photo=picture())
    assert modes(agent) == ["plan"]
    assert agent.starts[-1].inputs[-1].images


async def test_go_ahead_follows_the_chat_to_a_new_branch(chat, agent):
    commit(repository(chat.workspace), {"shed.txt": "plain"})
    plan = await planned(chat)
    await chat.send("/branch paint")
    chat.model.will(final("Painted."))
    await chat.press("Go ahead", plan)
    await chat.receives("Painted.")
    assert agent.setup.workspace.name == "paint" and agent.setup.thread


async def test_a_channel_without_buttons_shows_what_to_type(chat, bot, agent):
    bot.add_channel(rooms := Rooms())
    chat.model.will(final("1. Paint it."), final("Painted."))
    await chat.start()
    await rooms.say("/plan Paint the shed")
    await chat.settle()
    assert rooms.lobby == ["1. Paint it.\n\n- Go ahead: /plan go 1\n- Drop: /plan drop 1"]
    await rooms.say("/plan go 1")
    await chat.settle()
    assert modes(agent) == ["plan", "write"]


@pytest.mark.slow
async def test_a_sources_tool_needs_no_approval_if_it_is_marked_read_only(chat):
    marks = {"read": "readOnlyHint", "put": "idempotentHint"}
    tools = [source_tool(name, annotations={mark: True}) for name, mark in marks.items()]
    chat.configure(sources={"peers": bare(chat.folder, tools=tools)})
    chat.model.will(*(call("source_peers", name, {}) for name in marks), final("1. Paint it."))
    asked = chat.post("/plan Paint the shed")
    assert (await card(chat, chat.owner)).text.startswith("Use the tool put?")
    await chat.press("Deny")
    await chat.turn_of(asked)
    assert '"name": "read"' in chat.model.last.results[0]


async def test_a_plan_that_was_sent_as_progress_gets_its_choices_separately(chat):
    chat.model.will(progress("1. Paint it."), message("1. Paint it.", final=True))
    await chat.send("/plan Paint the shed")
    await chat.settle()
    assert [[*shown.buttons] for shown in chat.messages] == [[], CHOICES]


async def test_an_agent_that_cannot_be_kept_read_only_makes_no_plan(chat, agent):
    agent.abilities = AgentAbilities()
    await chat.send("/plan Paint the shed")
    assert chat.texts[-1].startswith("Puppet cannot be kept read-only")
    assert not agent.starts


async def test_a_turn_that_can_write_is_told_that_the_plan_is_undecided(chat, agent):
    await planned(chat)
    chat.model.will(final("Swept."), final("Painted."))
    await chat.send("/queue Sweep the yard")
    assert 'not yet decided on your plan for "Paint the shed"' in agent.starts[-1].note
    await chat.send("/plan go")
    assert "not yet decided" not in agent.starts[-1].note
    assert modes(agent) == ["plan", "write", "write"]


@pytest.mark.parametrize(
    ("hours", "as_reply", "told"), [(0, False, 0), (9, True, 0), (9, False, 1)]
)
async def test_a_much_later_message_is_told_that_it_revises(chat, agent, hours, as_reply, told):
    plan = await planned(chat)
    await later(chat, hours * 3600)
    chat.model.will(final("1. Paint it blue."), final("1. Paint it red."))
    await chat.send("In blue", reply_to=plan if as_reply else None)
    await chat.send("In red")
    assert sum("“Paint the shed” is still open" in text for text in chat.texts) == told
    assert modes(agent) == ["plan"] * 3


@pytest.mark.parametrize("interruption", ["steer", "stop"])
async def test_the_model_hears_of_a_drop_that_came_during_another_turn(chat, agent, interruption):
    await planned(chat)
    rest = [progress("On it."), final("Tidied.")] if interruption == "steer" else [hang()]
    chat.model.will(gate := Gate(), *rest)
    asked = chat.post("/queue Tidy up")
    await gate.reached()
    await chat.send("/plan drop")
    if interruption == "steer":
        await chat.steered(chat.post("And the docs"))
        gate.open()
    else:
        chat.post("/stop")
    await chat.turn_of(asked)

    chat.model.will(final("Hello."), final("Hello again."))
    await chat.send("Hello")
    assert "dropped your plan" in agent.starts[-1].inputs[0].text
    await chat.send("Hello again")
    assert len(agent.starts[-1].inputs) == 1
