"""From no config to real work in a repository, as docs/guides/getting-started.md has it."""

import re
import subprocess

import pytest

from lastword.testing import final, picture, progress, shell
from lastword.testing.stage import GROUP


def git(stage, *arguments):
    command = ["git", "-C", stage.workspace, *arguments]
    return subprocess.check_output(command, env=stage.env, text=True)


@pytest.mark.slow
async def test_the_getting_started_guide_works_from_init_to_a_first_task(stage):
    stage.remove_config()
    stage.need_login()
    git(stage, "init", "--quiet", "--initial-branch=main")
    git(stage, "config", "user.name", "Ann")
    git(stage, "config", "user.email", "ann@example.com")
    ann = stage.telegram.person(4242)

    await init_and_pair(stage, ann)
    bot = await stage.terminal("run")
    await work(stage, ann, "first", "")

    # The bot ignores a group until an owner allows it, as the config and the log explain.
    assert "send /allow" in stage.home.config.read_text()
    in_topic = stage.telegram.person(ann.id, group=GROUP, topic=7)
    in_topic.post("@lastword_bot hello")
    await bot.shows(rf"group {GROUP}\. To allow it, send /allow there")
    in_topic.post("/allow")
    await stage.until(lambda: in_topic.messages)
    bot.type("\x03")
    assert await bot.exit_code() == 0
    await stage.spawn("run")
    await work(stage, in_topic, "second", "@lastword_bot ")

    assert {message.topic for message in stage.telegram.messages if message.room.id == GROUP} == {7}
    await stage.until(lambda: stage.turns[-1].outcome)
    assert [(turn.conversation, turn.outcome) for turn in stage.turns] == [
        (person.address, outcome)
        for person in (ann, in_topic)
        for outcome in (*["answered"] * 3, "stopped")
    ]
    stage.model.verify()


async def init_and_pair(stage, ann):
    key = "sk-test-key-0123456789"
    screen = await stage.terminal("init", cwd=stage.workspace)
    await screen.answer("Bot token.*: ", "7000000001:mistyped")
    await screen.answer("rejected.*\nBot token.*: ", stage.telegram.token)
    await screen.answer(rf"work in\? \[{re.escape(str(stage.workspace))}\] ", "")
    await screen.answer(r"voice notes.*\[y/N\] ", "y")
    await screen.answer(r"endpoint\? \[https://api.openai.com/v1\] ", "not an address")
    await screen.answer(r"(?s)voice.url.*endpoint\? .*\] ", stage.transcriber.url)
    await screen.answer("Its API key.*: ", key)
    code = (await screen.shows(r"t\.me/lastword_bot\?start=(\d+)\n"))[1]
    stage.telegram.person(666, "Eve").post("/start")
    ann.post(f"/start {code}")
    await ann.receives("Paired")
    await screen.answer(r"Which\? \[1\] ", "2")
    await screen.answer("API key.*: ", key)
    assert await screen.exit_code() == 0
    assert "lastword run" in screen.text
    assert key not in screen.text and stage.telegram.token not in screen.text


async def work(stage, person, name, mention):
    model = stage.model
    model.will(progress("On it"), shell(f"echo {name} > {name}.txt"), final("Changed."))
    person.post(f"{mention}Add a file like this", photo=picture())
    changed = await person.receives("Changed.")
    assert len(model.last.images) == 1
    assert git(stage, "status", "--porcelain") == f"?? {name}.txt\n"

    dot_git = {"file_system": {"write": [str(stage.workspace / ".git")]}}
    commit = f"git add -A && git commit -m {name}"
    model.will(shell(commit, ask="To commit", additional_permissions=dot_git), final("Committed."))
    person.post(voice="Please commit that", reply_to=changed)
    await person.receives(commit)
    assert "Please commit that" in model.last.news
    assert git(stage, "status", "--porcelain")
    person.tap("Allow")
    await person.receives("Committed.")
    assert git(stage, "show", "--format=%s", "--name-only").split() == [name, f"{name}.txt"]

    model.will(final("Here it is.", files=[f"{name}.txt"]))
    person.post(f"{mention}Send me the file")
    sent = await stage.until(lambda: next((m.file for m in person.messages if m.file), None))
    assert (sent.name, sent.data) == (f"{name}.txt", f"{name}\n".encode())

    model.will(shell("sleep 600", yield_time_ms=30_000))
    person.post(f"{mention}Run the slow tests")
    await stage.until(stage.sleeping)
    person.post("/stop")
    await person.receives("Stopped.")
    await stage.until(lambda: not stage.sleeping(), "the command to end")
