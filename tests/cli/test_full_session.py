"""One session that combines features, against a separate `lastword run` and Codex's real CLI."""

import re
from pathlib import Path

import pytest

from lastword.testing import Gate, final, prose, schedule, shell
from lastword.testing.stage import GROUP
from tests.e2e.codex_cli import codex_exec, press, take_over
from tests.e2e.repos import commit, git, repository, writing
from tests.engine.helpers import PROMPT_BUDGET_BYTES, lastwords_part_of


async def say(stage, person, text):
    """Post a message, and return the bot's next message."""
    before = len(person.texts)
    person.post(text)
    return (await stage.until(lambda: person.texts[before:], f"an answer to {text!r}"))[0]


@pytest.mark.slow
async def test_branches_jobs_resume_and_handoff_work_in_one_session(stage):
    stage.configure(agent={"status_after_s": 600})
    site, model = commit(repository(stage.workspace), {"a.txt": "one\n"}), stage.model
    ann = stage.telegram.person()

    # The person starts a thread in Codex's own CLI.
    model.will(shell("echo $((7 * 1111))"), prose("Measured."))
    assert await codex_exec(stage, "Measure it") == "Measured."
    bot = await stage.spawn("run")

    # Two topics, on two branches, commit side by side.
    topics = {
        name: stage.telegram.person(group=GROUP, topic=number)
        for number, name in enumerate(("fix", "docs"), 7)
    }
    gates = []
    for name, topic in topics.items():
        folder = Path(re.search(r"in (/\S+)\.", await say(stage, topic, f"/branch {name}"))[1])
        dirs = git(folder, "rev-parse", "--path-format=absolute", "--git-common-dir", "--git-dir")
        gates.append(gate := Gate())
        model.will(
            shell(f"echo {name} >> a.txt"),
            gate,
            writing(f"git commit -am {name}", *dirs.split()),
            final("Committed."),
            when=f"Do the {name}",
        )
        topic.post(f"@lastword_bot Do the {name}")
    for gate in gates:
        await gate.reached()  # both have unfinished work now
    for gate in gates:
        gate.open()
    for topic in topics.values():
        topic.tap("Allow", await stage.until(lambda topic=topic: topic.with_button("Allow")))
    for name, topic in topics.items():
        await topic.receives("Committed.")
        assert git(site, "show", f"{name}:a.txt") == f"one\n{name}\n"
    assert (site / "a.txt").read_text() == "one\n" and not git(site, "status", "--porcelain")

    # A reminder survives a SIGKILL.
    model.will(shell("echo $((6 * 707))"), final("Worked out."))
    assert await say(stage, ann, "Work it out") == "Worked out."
    assert len(lastwords_part_of(model.last).encode()) < PROMPT_BUDGET_BYTES
    model.will(schedule("Say that the tea is ready", in_s=5), gate := Gate(), final("I will."))
    ann.post("Remind me of the tea")
    await gate.reached()
    bot.kill()
    await bot.wait()
    assert [job.fired for job in stage.rows("SELECT fired FROM jobs")] == [0]
    model.respond = lambda asked: final("Tea!" if 'source="schedule' in asked.news else "I will.")
    bot = await stage.spawn("run")
    await ann.receives("Tea!")
    await stage.until(lambda: all(turn.outcome for turn in stage.turns), "the turns to end")

    # /new, and then /resume.
    await say(stage, ann, "/new")
    model.will(final("Fresh."), final("It was 4242."), final("It was 7777."))
    assert await say(stage, ann, "Something else") == "Fresh." and "4242" not in model.last.text
    await say(stage, ann, "/resume")
    await press(stage, ann, "Work it out")
    await say(stage, ann, "What was the output?")
    assert "\n4242" in model.last.results[0] and "Something else" not in model.last.text

    # The CLI's thread continues in the chat, and then in the CLI again.
    await say(stage, ann, "/resume")
    await press(stage, ann, "Measure it · CLI")
    assert await say(stage, ann, "What did you measure?") == "It was 7777."
    assert "\n7777" in model.last.results[0]
    model.will(prose("Going on."))
    assert await take_over(stage, await say(stage, ann, "/handoff"), "Go on") == "Going on."
    answers = [e["content"][0]["text"] for e in model.last.items if e.get("role") == "assistant"]
    assert answers == ["Measured.", "It was 7777."] and "\n7777" in model.last.results[0]

    bot.terminate()
    await bot.wait()
    assert ann.texts.count("Tea!") == 1
    assert [(e.fired, e.outcome) for e in stage.rows("SELECT * FROM jobs")] == [(1, "fired")]
    assert (await stage.lastword("audit")).code == 0
