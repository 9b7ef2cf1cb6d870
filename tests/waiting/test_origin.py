"""Work that waits runs in the folder and the conversation where it was asked for."""

import shutil
import subprocess
from dataclasses import replace

import pytest

from lastword.agents import Question, WorkStep
from lastword.runtime.types.agent import AsyncQuestion, BackgroundFinished
from lastword.testing import Gate, final, hang, provider_error, schedule, shell
from tests.waiting.helpers import PuppetAgent, findings, later


class Other(PuppetAgent):
    name = "other"


def finish(agent, chat, command):
    step = WorkStep(command, "command", command, True, 0, "built")
    agent.reports.send(BackgroundFinished(chat.owner.address, step))


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("move", ["/project site", "/new"])
async def test_a_retry_runs_where_it_was_asked(chat, bot, agent, move, restart):
    bot.add_agent(other := Other(chat.model))
    chat.model.will(final("One is build."), provider_error("usage_limit_reached"))
    await chat.send("List the folders")
    await chat.send("Delete that folder")
    await chat.send(move)
    if restart:
        await chat.restart()
    chat.model.will(final("Deleted."), final("Hello."))
    await chat.press("Try with Other")
    await chat.receives("Deleted.")
    assert other.setup.workspace == chat.workspace and "One is build." in chat.model.last.text
    assert any("where it was asked" in text for text in chat.texts)
    await chat.send("Hello")
    assert "Delete that folder" not in chat.model.last.text
    assert other.setup.workspace == (chat.workspace if move == "/new" else chat.folder / "site")
    assert findings(chat) == []


async def test_a_retry_does_not_add_its_job_again(chat, bot, agent):
    bot.add_agent(Other(chat.model))
    tea = schedule("Tea", in_s=600)
    chat.model.will(tea, provider_error("usage_limit_reached"), tea, final("Will do."))
    await chat.send("Remind me of my tea")
    await chat.press("Try with Other")
    await chat.receives("Will do.")
    assert chat.model.last.results[-1].startswith("Job 1 is saved.")
    chat.model.respond = lambda request: final("Tea.")
    await later(chat, 700)
    assert chat.texts.count("Tea.") == 1


@pytest.mark.parametrize("ending", ["finished", "restart", "crash"])
async def test_a_background_report_goes_to_the_thread_that_started_it(chat, agent, ending):
    chat.model.will(agent.leaves_running("make", final("Started.")), final("Hello."))
    await chat.send("Build it")
    await chat.send("/project site")
    await chat.send("Hello")
    chat.model.will(final("It has ended."), final("Hello again."))
    if ending == "finished":
        finish(agent, chat, "make")
    else:
        await chat.restart(crash=ending == "crash")
    await chat.receives("It has ended.")
    assert agent.setup.workspace == chat.workspace and agent.setup.thread
    assert "Build it" in chat.model.last.text and "Hello" not in chat.model.last.text
    assert f"where it was asked, in {chat.workspace}" in chat.model.last.news
    await chat.send("And here?")
    assert agent.setup.workspace == chat.folder / "site"
    assert "Hello." in str(chat.model.last.items) and "make" not in chat.model.last.news


async def test_a_report_does_not_join_a_turn_in_another_project(chat, agent):
    chat.model.will(agent.leaves_running("make", final("Started.")))
    await chat.send("Build it")
    await chat.send("/project site")
    chat.model.will(gate := Gate(), final("Done here."), final("Built there."))
    chat.post("Work")
    await gate.reached()
    finish(agent, chat, "make")
    await chat.until(lambda: chat.rows("SELECT id FROM inbox WHERE source = 'background'"))
    gate.open()
    turns = await chat.settle()
    assert [turn.workspace for turn in turns[1:]] == [
        str(chat.folder / "site"),
        str(chat.workspace),
    ]


async def test_a_job_follows_a_new_thread_but_not_a_change_of_project(chat, agent):
    chat.model.will(schedule("Tidy up", in_s=600), schedule("Tidy more", in_s=1200), final("Yes."))
    await chat.send("Remind me")
    chat.model.respond = lambda request: final("Well.")
    await chat.send("/new")
    await later(chat, 600)
    assert "Remind me" not in chat.model.last.text and "moved on" not in chat.model.last.text
    await chat.send("/project site")
    await later(chat, 600)
    assert agent.setup.workspace == chat.workspace and "moved on" in chat.model.last.news


async def test_a_side_turn_has_none_of_the_current_grants_and_outlives_a_crash(chat, agent):
    chat.model.will(schedule("Tidy up", in_s=600), final("Yes."))
    await chat.send("Remind me")
    await chat.send("/project site")
    chat.model.will(shell("rm -r build", ask="To tidy"), final("Done."))
    asked = chat.post("Tidy here")
    await chat.press("Allow for this conversation")
    await chat.turn_of(asked)
    chat.model.will(gate := Gate(), hang(), final("Tidied."), final("Hello."))
    chat.clock.advance(600)
    await gate.reached()
    await chat.flush()
    await chat.restart(crash=True)
    await chat.receives("Tidied.")
    assert (agent.setup.workspace, agent.setup.grants) == (chat.workspace, ())
    assert "Remind me" in chat.model.last.text
    await chat.send("Hello")
    assert len(agent.setup.grants) == 1 and "Tidy up" not in chat.model.last.text


async def test_a_job_whose_folder_is_gone_runs_nowhere_else_and_still_reminds(chat):
    await chat.send("/project site")
    chat.model.will(schedule("Delete the build folder", in_s=600), final("Yes."))
    await chat.send("Later")
    await chat.send("/project default")
    shutil.rmtree(chat.folder / "site")
    await later(chat, 600)
    assert "Delete the build folder" in chat.texts[-1] and "which is gone" in chat.texts[-1]


async def test_a_job_stays_on_the_branch_where_it_was_set(chat, agent):
    identity = ("-c", "user.name=Ann", "-c", "user.email=ann@example.org")
    for command in (("init", "-q"), (*identity, "commit", "-q", "--allow-empty", "-m", "First")):
        subprocess.run(["git", *command], cwd=chat.workspace, check=True)
    await chat.send("/branch fix")
    chat.model.will(schedule("Test it", in_s=600), final("Yes."), final("Tested."))
    await chat.send("Later")
    worktree = agent.setup.workspace
    await chat.send("/branch -")
    await later(chat, 600)
    assert (chat.texts[-1], agent.setup.workspace) == ("Tested.", worktree)
    assert worktree != chat.workspace


async def test_the_answer_to_an_offered_question_goes_to_the_turn_that_asked(chat, agent):
    def offer(request):
        agent.line.tell(AsyncQuestion(Question("Delete the build folder?", ("Yes", "No"))))
        return final("I wait.")

    chat.model.will(offer, final("Deleted."))
    await chat.send("Tidy up")
    await chat.send("/project site")
    await chat.press("Yes")
    await chat.receives("Deleted.")
    assert agent.setup.workspace == chat.workspace and "Tidy up" in chat.model.last.text


async def test_input_between_two_switches_keeps_its_project_through_a_restart(chat, agent):
    chat.model.will(hang())
    chat.user("Bob", group=True).post("@lastword_bot Work")
    await chat.until(lambda: chat.model.count)
    ann = chat.user("Ann", group=True)
    await ann.send("/project site")
    ann.post("@lastword_bot Delete the build folder")
    await ann.send("/project default")
    await chat.stop()
    chat.configure(access={"guests": ["telegram:1002"]}, projects={"site": chat.folder / "site"})
    chat.model.will(final("Deleted."))
    agent.abilities = replace(agent.abilities, guests=False)  # so Bob's turn ends as it resumes
    await chat.start()
    await ann.receives("Deleted.")
    assert agent.setup.workspace == chat.folder / "site"


async def test_a_rate_limited_event_stays_in_its_project(chat, agent):
    chat.configure(events={"turns_per_hour": 1})
    chat.clock.pause()
    chat.model.respond = lambda request: final("Noted.")
    await chat.event("First")
    await chat.post_event("Second")
    await chat.send("/project site")
    await chat.send("Hello")
    await chat.restart()
    chat.clock.resume()
    await chat.until(lambda: "Second" in chat.model.last.news)
    assert agent.setup.workspace == chat.workspace


async def test_a_held_event_whose_project_is_gone_runs_nowhere_else(chat, agent):
    chat.configure(events={"turns_per_hour": 1})
    chat.clock.pause()
    chat.model.respond = lambda request: final("Noted.")
    await chat.send("/project site")
    await chat.event("First")
    await chat.post_event("Second")
    await chat.stop()
    chat.configure(projects={"site": None, "notes": chat.folder / "site"})
    await chat.send("/project default")
    assert any("got no answer. Its project is no longer" in text for text in chat.texts)
    assert len(agent.starts) == 1
